"""A ReplySink for one turn: each event of its stream becomes a text frame."""

import contextlib
from collections.abc import Awaitable, Callable

import orjson
from aiohttp import WSCloseCode, WSMsgType, web

from gateway.engine.fair_share import UNSHARED
from gateway.engine.work_queue import LARGE
from gateway.errors import GatewayError
from gateway.http.aiohttp_internals import ServerSocket
from gateway.responses import socket_events
from gateway.transport import ClientGone
from providers.formats.common import piecewise
from providers.formats.common.relay import Relay


class Socket(ServerSocket):
    async def close(self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True) -> bool:
        if code == WSCloseCode.MESSAGE_TOO_BIG:  # aiohttp gives no reason
            message = b"This request is too large for a WebSocket. Send it over HTTP."
        return await super().close(code=code, message=message, drain=drain)


_FEW_EVENTS = 4 << 10  # bytes


class SocketSink:
    def __init__(self, request: web.Request, socket: Socket, request_id: str, lane: str | None) -> None:
        self.headers = {"x-request-id": request_id}  # a client sees them only in an error
        self.blocked = False
        self.share = UNSHARED  # until its turn has one
        self.previous_id: str | None = None  # as the client gave it
        self.on_end: Callable[[bytes], Awaitable[None]] | None = None  # before the client hears of its end
        self._request, self._socket = request, socket
        self._opening = b"{" if lane is None else b'{"stream_id":%b,' % orjson.dumps(lane)
        self._relay: Relay | None = None
        self._has_begun = False

    @property
    def connected(self) -> bool:
        return self._request.transport is not None and not self._socket.closed

    async def begin(self, content_type: str, relay: Relay | None) -> None:
        self._has_begun, self._relay = True, relay

    def write_now(self, data: bytes) -> bool:
        return not data  # aiohttp writes frames only from a coroutine

    async def write(self, data: bytes) -> None:
        self.blocked, is_long = True, len(data) > _FEW_EVENTS
        await self._send(await self.share.run_on(len(data), self._frames, data) if is_long else self._frames(data))

    async def end(self, data: bytes, content_type: str) -> None:
        if self.on_end:
            await self.on_end(data)
        with contextlib.suppress(ClientGone):
            await self.write(data)

    async def fail(self, error: GatewayError) -> None:
        """With just one event, since a client would take a second for the end of its next turn."""
        if self._has_begun:
            event = socket_events.failure(error, self._relay)
        else:
            event = socket_events.refusal(error, self.headers, self.previous_id)
        with contextlib.suppress(ClientGone):
            await self._send([self._frame(event)])

    def abort(self) -> None:
        if transport := self._request.transport:
            transport.abort()

    def _frames(self, data: bytes) -> list[bytes]:
        events = map(bytes.lstrip, socket_events.of_stream(data, self.previous_id))
        return [self._frame(event) for event in events if event.startswith(b"{")]  # not a comment, or [DONE]

    def _frame(self, event: bytes) -> bytes:
        return piecewise.join_bytes([self._opening, memoryview(event)[1:]])

    async def _send(self, frames: list[bytes]) -> None:
        self.blocked = True
        try:
            for frame in frames:
                if len(frame) > LARGE:  # aiohttp writes it whole, which costs as much as reading it
                    await self.share.pace_reading(len(frame))
                await self._socket.send_frame(frame, WSMsgType.TEXT)
            if self._request.protocol.writing_paused:
                await self._request.writer.drain()
        except ConnectionError:
            raise ClientGone from None
        self.blocked = False
