"""Probes and metrics."""

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from gateway.api.replies import error_reply, json_reply
from gateway.errors import GatewayError
from gateway.telemetry.metrics import Metrics


class Health:
    def __init__(self, metrics: Metrics) -> None:
        self.draining = False
        self._metrics = metrics

    async def alive(self, request: web.Request) -> web.Response:
        return json_reply({"status": "ok"})

    async def ready(self, request: web.Request) -> web.Response:
        """Never depends on Redis or an upstream: their faults would take every replica out at once."""
        if self.draining:
            return error_reply(GatewayError("not_ready", "This replica is shutting down."))
        return json_reply({"status": "ok"})

    async def metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return web.Response(body=encode(self._metrics.registry), headers={"content-type": content_type})
