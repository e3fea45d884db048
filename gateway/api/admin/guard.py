"""The admin key, and the errors of the routes that need it."""

import hmac
from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.api.replies import error_reply
from gateway.catalog.schema import hash_key
from gateway.errors import GatewayError
from gateway.state.contract import Unavailable
from gateway.tenancy.access import presented_keys

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Guard:
    def __init__(self, admin_key: str | None) -> None:
        self._hash = hash_key(admin_key) if admin_key else None

    def __call__(self, handler: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                self._check(request)
                return await handler(request)
            except GatewayError as error:
                return error_reply(error)
            except Unavailable:
                return error_reply(GatewayError("not_ready", "Redis is not answering.", retry_after=1))

        return guarded

    def _check(self, request: web.Request) -> None:
        if self._hash is None:
            raise GatewayError("invalid_api_key", "The admin API is off. Set WARMGATE_ADMIN_KEY to turn it on.")
        if not any(hmac.compare_digest(hash_key(key), self._hash) for key in presented_keys(request.headers)):
            raise GatewayError("invalid_api_key", "This route needs the admin key.")
