"""The reply to the client: whole, streamed, or an error in the shape that fits how far it has got."""

from aiohttp import web

from gateway.errors import GatewayError
from providers.formats.errors import error_event
from providers.relay import Relay

EVENT_STREAM = "text/event-stream"
JSON = "application/json"


class ClientGone(Exception):
    pass


class Downstream:
    __slots__ = ("_relay", "_request", "_stream", "format", "headers", "writing")

    def __init__(self, request: web.Request, request_id: str) -> None:
        self._request = request
        self._stream: web.StreamResponse | None = None
        self._relay: Relay | None = None
        self.format = "chat"  # whose shape errors take
        self.headers = {"x-request-id": request_id}
        self.writing = False  # so a stall is the client's doing

    @property
    def begun(self) -> bool:
        return self._stream is not None

    def whole(self, status: int, body: bytes, content_type: str = JSON) -> web.Response:
        self.headers["content-type"] = content_type
        return web.Response(status=status, body=body, headers=self.headers)

    async def begin(self, content_type: str, relay: Relay) -> None:
        self._relay = relay  # an error event continues its numbering
        # The last two keep proxies from holding the stream back.
        headers = self.headers | {"content-type": content_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        self._stream = web.StreamResponse(headers=headers)
        try:
            await self._stream.prepare(self._request)
        except ConnectionError:
            raise ClientGone from None

    async def write(self, data: bytes) -> None:
        """Waits while the client's socket is full, which in turn stops the reading of the upstream."""
        assert self._stream is not None
        self.writing = True
        try:
            await self._stream.write(data)
        except ConnectionError:
            raise ClientGone from None
        self.writing = False

    async def end(self, data: bytes) -> web.StreamResponse:
        assert self._stream is not None
        try:
            await self._stream.write_eof(data)
        except ConnectionError:
            return self.hang_up()
        return self._stream

    async def fail(self, error: GatewayError) -> web.StreamResponse:
        if self._stream is None:
            self.headers |= error.headers
            return self.whole(error.status, error.body(self.format))
        if self._stream.content_type == EVENT_STREAM:
            return await self.end(
                error_event(self.format, error.status, error.code, error.message, error.param, self._relay)
            )
        return self.hang_up()  # a sound file has no way to say that it is cut short, but HTTP has

    def hang_up(self) -> web.StreamResponse:
        if transport := self._request.transport:
            transport.abort()
        return web.Response(status=400) if self._stream is None else self._stream
