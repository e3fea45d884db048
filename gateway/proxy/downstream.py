"""The reply to the client: whole, streamed, or an error in the shape that fits how far it has got."""

import orjson
from aiohttp import web

from gateway.errors import GatewayError
from providers import sse

EVENT_STREAM = "text/event-stream"
JSON = "application/json"


class ClientGone(Exception):
    pass


class Downstream:
    __slots__ = ("_request", "_stream", "headers", "writing")

    def __init__(self, request: web.Request, request_id: str) -> None:
        self._request = request
        self._stream: web.StreamResponse | None = None
        self.headers = {"x-request-id": request_id}
        self.writing = False  # so a stall is the client's doing

    @property
    def begun(self) -> bool:
        return self._stream is not None

    def whole(self, status: int, body: bytes, content_type: str = JSON) -> web.Response:
        self.headers["content-type"] = content_type
        return web.Response(status=status, body=body, headers=self.headers)

    async def begin(self, content_type: str) -> None:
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
        body = error.body or orjson.dumps(error.document())
        if self._stream is None:
            self.headers |= error.headers
            return self.whole(error.status, body)
        if self._stream.content_type == EVENT_STREAM:
            return await self.end(sse.encode(body))
        return self.hang_up()  # a sound file has no way to say that it is cut short, but HTTP has

    def hang_up(self) -> web.StreamResponse:
        if transport := self._request.transport:
            transport.abort()
        return web.Response(status=400) if self._stream is None else self._stream
