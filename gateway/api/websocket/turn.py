"""From a frame to the request that a POST would have been."""

import asyncio
from dataclasses import dataclass
from functools import partial

import msgspec
from aiohttp import web

from gateway.api import read_request
from gateway.api.websocket.sink import SocketSink
from gateway.catalog.live import LiveCatalog
from gateway.engine.context import Arrival, Ending, ProxiedRequest
from gateway.engine.fair_share import FairShares, Share
from gateway.engine.pipeline import Engine
from gateway.errors import GatewayError, bad_request
from gateway.http.server.load_shedding import Shedder
from gateway.responses import socket_events
from gateway.responses.socket_events import SURFACE
from gateway.responses.socket_memory import SocketMemories, SocketMemory
from gateway.scheduling.eligibility import usable_model
from gateway.telemetry.traces import Tracer
from gateway.tenancy.access import Access
from gateway.transport import EVENT_STREAM
from providers.client_request import ClientRequest
from providers.formats.common.ir import Json

MAX_LANE_NAME = 256


@dataclass(frozen=True, slots=True)
class SocketServices:
    """What all of a process's sockets share."""

    engine: Engine
    catalog: LiveCatalog
    access: Access
    shedder: Shedder
    shares: FairShares
    memories: SocketMemories
    max_body_bytes: int
    keepalive: float
    tracer: Tracer | None

    def join(self, tenant: str) -> Share:
        return self.shares.join(tenant, is_alone=self.catalog.snapshot.has_lone_tenant)

    def idle_share(self, tenant: str) -> Share:
        return self.shares.idle(tenant, is_alone=self.catalog.snapshot.has_lone_tenant)


class Envelope(msgspec.Struct):
    """The fields that a frame has and a POST's body does not."""

    type: str | None = None
    stream_id: str | None = None  # its lane
    generate: bool | None = None

    @staticmethod
    def of(frame: bytes) -> "Envelope":
        """It skips the other fields, which takes no memory."""
        try:
            envelope = msgspec.json.decode(frame, type=Envelope)
        except (ValueError, RecursionError) as error:
            raise bad_request(f"A frame must be one event, as a JSON object: {error}.") from None
        if len(envelope.stream_id or "") > MAX_LANE_NAME:
            raise bad_request(f"'stream_id' must be at most {MAX_LANE_NAME} characters.", "stream_id")
        return envelope


class Turn:
    def __init__(
        self, services: SocketServices, request: web.Request, memory: SocketMemory, envelope: Envelope, frame: bytes
    ) -> None:
        self._services, self._request, self._memory = services, request, memory
        self._envelope, self._frame = envelope, frame

    async def read(
        self, arrival: Arrival, sink: SocketSink, earlier: asyncio.Task[None] | None
    ) -> ProxiedRequest | Ending:
        """`earlier` is the turn before it in its lane."""
        services, engine = self._services, self._services.engine
        services.shedder.check(engine.active, self._request)
        share = arrival.share = services.join(self._memory.tenant)
        self._hold(share, len(self._frame))
        if earlier:
            await asyncio.wait([earlier])
        identify = partial(services.access.authenticate, self._request.headers)
        caller, snapshot = identify(), services.catalog.snapshot
        if caller.tenant.id != self._memory.tenant:
            raise moved_key()
        if engine.precheck.is_worth_it(caller, len(self._frame)):
            await engine.precheck.check_unread(caller, len(self._frame), sink.headers)

        sink.share = share
        call, asked = await self._as_post(share, sink)
        model = usable_model(snapshot, caller, asked)
        arrival.model = model.name
        if caller.budgeted:
            await engine.precheck.check_parsed(caller, call, model, snapshot, sink.headers)
        request = await read_request.proxied(engine.services, arrival, call, asked, model, caller, identify, snapshot)

        body, is_warm_up = call.body, self._envelope.generate is False
        is_stored_upstream = body.get("store") is not False and all(route.stores for route in model.routes)
        if is_warm_up or not (is_stored_upstream or body.get("conversation")):
            share.keeps_body = True
            sink.on_end = partial(self._remember, share, body)
        return Ending(await share.run(socket_events.warm_up, call, asked), EVENT_STREAM) if is_warm_up else request

    async def _as_post(self, share: Share, sink: SocketSink) -> tuple[ClientRequest, str]:
        frame, self._frame = self._frame, b""
        given, _ = await read_request.read_in_share(share, SURFACE, SURFACE.format.route, frame, self._request)
        if given.body.get("background"):
            raise bad_request("A background response needs a POST.", "background")
        if type(previous_id := given.body.get("previous_response_id")) is str:
            sink.previous_id = previous_id
        remembered = self._memory.find(previous_id)
        if given.body.get("conversation") and (remembered or self._envelope.generate is False):
            message = "'conversation' cannot be used with 'previous_response_id' or with 'generate': false."
            raise bad_request(message, "conversation")
        if remembered:
            self._hold(share, len(frame) + len(remembered.items))
        raw = await share.run(socket_events.post_body, given, Envelope.__struct_fields__, remembered)
        return await read_request.read_in_share(share, SURFACE, SURFACE.format.route, raw, self._request)

    def _hold(self, share: Share, size: int) -> None:
        if size > (limit := self._services.max_body_bytes):
            message = f"The request, with any history before it, is larger than this gateway's limit of {limit} bytes."
            raise GatewayError("body_too_large", message)
        share.hold(size)

    async def _remember(self, share: Share, body: Json, ending: bytes) -> None:
        size = share.size + len(ending)
        if response := await share.run_on(size, socket_events.to_remember, body, ending, size):
            self._memory.keep(self._envelope.stream_id, response)


def moved_key() -> GatewayError:
    return GatewayError("invalid_api_key", "This API key is no longer the same tenant's. Connect again.")
