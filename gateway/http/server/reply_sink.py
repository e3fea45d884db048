"""A ReplySink for an HTTP request: whole, streamed, or an error that fits how far the reply has got."""

import asyncio
import contextlib

from aiohttp import web

from gateway.errors import GatewayError
from gateway.transport import EVENT_STREAM, JSON, ClientGone
from providers.formats.common.relay import Relay
from providers.formats.common.surface import StreamForm
from providers.formats.registry import DEFAULT_SURFACE

_COMMENT = b": keep-alive\n\n"
_PIECE = 1 << 20  # bytes in one write, since aiohttp copies what it is given
_BETWEEN_PIECES = 0.004  # seconds, for other requests
_LOOKS = 4  # in each keep-alive period


class HttpSink:
    def __init__(self, request: web.Request, request_id: str) -> None:
        self._request, self._protocol = request, request.protocol
        self._stream: web.StreamResponse | None = None
        self._whole: web.Response | None = None
        self._relay: Relay | None = None
        self._transport: asyncio.Transport | None = None  # once the reply is a chunked stream
        self._keeper: KeepAlive | None = None
        self._pinging: asyncio.Task[None] | None = None
        self._silent_looks = 0
        self._ended = False
        self.surface = DEFAULT_SURFACE  # whose shape errors take
        self.form: StreamForm | None = None  # of a stream, if it is not plain server-sent events
        self.headers = {"x-request-id": request_id}
        self.blocked = False

    @property
    def connected(self) -> bool:
        return self._request.transport is not None

    def keep_alive(self, keeper: "KeepAlive", refusal_due: float | None = None) -> None:
        """From now until `stop_keeping_alive`, fill silences with comments, so that no proxy takes the stream for dead.

        The first comment commits the 200, after which a failure can only travel inside the stream. So it waits a
        little for a refusal that is due in about as many seconds.
        """
        if refusal_due and keeper.seconds / 2 < refusal_due <= keeper.seconds:
            self._silent_looks = -_LOOKS // 2
        self._keeper = keeper
        keeper.streams.add(self)

    def stop_keeping_alive(self) -> None:
        if self._keeper:
            self._keeper.streams.discard(self)
        if self._pinging:
            self._pinging.cancel()

    def look(self) -> None:
        self._silent_looks += 1
        if self._silent_looks >= _LOOKS and not (self.blocked or self.write_now(_COMMENT)):
            self._silent_looks = 0
            if self._pinging is None or self._pinging.done():
                self._pinging = asyncio.create_task(self._ping())

    async def _ping(self) -> None:
        with contextlib.suppress(ClientGone):  # the request's own task hears of that too
            await self.begin(EVENT_STREAM, self._relay)
            await self.write(_COMMENT)

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        self._relay = relay  # an error event continues its numbering
        if self._stream is not None:
            return
        content_type = self.form.content_type if self.form else content_type
        # The last two keep proxies from holding the stream back.
        headers = self.headers | {"content-type": content_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        self._stream = web.StreamResponse(headers=headers)
        if self._request.version < (1, 1):  # only the connection's end can end it, whatever the client asked for
            self._stream.force_close()
        try:
            await self._stream.prepare(self._request)
        except ConnectionError:
            raise ClientGone from None
        if "transfer-encoding" in self._stream.headers:
            self._transport = self._request.transport

    def write_now(self, data: bytes) -> bool:
        transport = self._transport
        if transport is None or transport.is_closing() or self._protocol.writing_paused:
            return False
        if self.form:
            data = self.form.frame(data)
        if data:
            transport.write(b"%x\r\n%b\r\n" % (len(data), data))
            self._silent_looks = 0
        return True

    async def write(self, data: bytes) -> None:
        await self._write(self.form.frame(data) if self.form else data)

    async def _write(self, data: bytes) -> None:
        assert self._stream is not None
        self.blocked, self._silent_looks = True, 0
        try:
            for start in range(0, len(data), _PIECE):
                if start:
                    await asyncio.sleep(_BETWEEN_PIECES)
                await self._stream.write(data[start : start + _PIECE])
                if self._protocol.writing_paused:
                    await self._request.writer.drain()
        except ConnectionError:
            raise ClientGone from None
        self.blocked = False

    async def end(self, data: bytes, content_type: str) -> None:
        self.stop_keeping_alive()
        if self.form:
            data, content_type = self.form.frame(data) + self.form.end(), self.form.content_type
        if self._stream is None and len(data) <= _PIECE:
            self._send_whole(200, data, content_type)
            return
        self._ended = True
        try:
            if self._stream is None:
                self.headers |= {"content-type": content_type, "content-length": str(len(data))}
                self._stream = web.StreamResponse(headers=self.headers)
                await self._stream.prepare(self._request)
            if len(data) > _PIECE:
                await self._write(data)
                data = b""
            await self._stream.write_eof(data)
        except (ConnectionError, ClientGone):
            self.abort()

    async def fail(self, error: GatewayError) -> None:
        self.stop_keeping_alive()
        if self._stream is None:
            self.headers |= error.headers
            self._send_whole(error.status, error.body(self.surface), JSON)
        elif (self.form or self._stream.content_type == EVENT_STREAM) and not self._ended:
            event = self.surface.error_event(error.status, error.code, error.message, error.param, self._relay)
            await self.end(event, EVENT_STREAM)
        else:
            self.abort()  # a sound file has no way to say that it is cut short, but HTTP has

    def abort(self) -> None:
        if transport := self._request.transport:
            transport.abort()

    def response(self) -> web.StreamResponse:
        """What the handler returns to aiohttp. After an abort, nobody reads it."""
        if self._stream is not None:
            return self._stream
        return web.Response(status=400) if self._whole is None else self._whole

    def _send_whole(self, status: int, body: bytes, content_type: str) -> None:
        self.headers["content-type"] = content_type
        self._whole = web.Response(status=status, body=body, headers=self.headers)


class KeepAlive:
    """One timer for all the streams of a process."""

    def __init__(self, seconds: float) -> None:
        self.streams: set[HttpSink] = set()
        self.seconds = seconds

    async def keep_looking(self) -> None:
        while True:
            await asyncio.sleep(self.seconds / _LOOKS)
            for stream in list(self.streams):
                stream.look()
