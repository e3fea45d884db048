"""Clients' connections: how many, how slow, and when one can be closed with nothing lost.

One sweep a second looks at them all, so a request sets no timer.
"""

import asyncio
import contextlib
import fcntl
import sys
import termios
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import StreamReader, web

from gateway.errors import GatewayError, bad_request
from gateway.http.server.sliced_input import Senders, SlicedInput

SPARE_CONNECTIONS = 128  # accepted beyond the limit, to answer probes and to tell the others to retry
QUIET_SECONDS = 1.0  # in a drain, a connection that was used more lately is likely to be used again
_LINGER_SECONDS, _PAUSE_SECONDS = 10, 0.5
_BODY_STEP = 16 << 10  # what a body must grow by within its timeout, or a trickle could go on for days


@dataclass(frozen=True, slots=True)
class ClientLimits:
    connections: int = 20_000
    header_timeout: float = 30
    body_timeout: float = 60
    idle_timeout: float = 620


class Connection(SlicedInput):
    __slots__ = ("_group", "_in_head", "_seen", "_since", "_wire", "on_sweep", "received", "surplus")

    def __init__(self, server: web.Server, group: "Connections") -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # body.py does it, within the size limit
            keepalive_timeout=group.limits.idle_timeout,
            max_field_size=1 << 15,
        )
        self._group, self.received, self._in_head = group, 0, False
        self._seen, self._since = ("", 0, 0), 0.0
        self.senders = group.senders
        self.surplus = False
        self.on_sweep: Callable[[float], None] | None = None  # for a WebSocket, which has limits of its own

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self.transport
        self._wire = self.transport  # which aiohttp forgets on closing, when a reply may still be on its way
        group = self._group
        group.open.add(self)
        excess = len(group.open) - group.limits.connections
        self.surplus = excess > 0
        if excess > SPARE_CONNECTIONS:
            self._drop("connections")

    def connection_lost(self, error: BaseException | None) -> None:
        self._group.open.discard(self)
        if isinstance(error, TimeoutError):  # the kernel's, for a client that takes nothing
            self._group.dropped["send"] += 1
        super().connection_lost(error)

    def feed(self, data: bytes) -> None:
        super().feed(data)
        self.received += len(data)
        self._in_head = self.awaits_request and data != b""
        if (body := self.malformed_body()) is not None:
            self._refuse_body(body, bad_request("The body's chunks are malformed."))

    @property
    def is_last_reply(self) -> bool:
        return self._group.draining or self.surplus or self.closes_after_reply

    def sweep(self, now: float) -> None:
        phase, limits = self._phase(), self._group.limits
        if self.on_sweep:
            self.on_sweep(now)
        seen = (phase, self.request_count, self.received // _BODY_STEP if phase == "body" else 0)
        if seen != self._seen:
            self._seen, self._since = seen, now
            return
        waited = now - self._since
        if phase == "closing":
            if not self._is_sending():  # TLS would wait for a farewell, which a pooled client does not send
                self._wire.abort()
        elif self.has_unfed_input:  # it waits for its tenant's turn, which is not the client's doing
            return
        elif phase == "body":
            if waited >= limits.body_timeout and (request := self.current_request) is not None:
                self._group.dropped["body"] += 1
                self._refuse_body(
                    request.content, GatewayError("request_timeout", "The request's body came too slowly.")
                )
        elif phase in ("new", "head") and waited >= limits.header_timeout:
            self._drop("header")
        elif phase in ("new", "idle") and self._group.closing and waited >= QUIET_SECONDS:
            has_unread_request = self._queued(termios.FIONREAD) > 0
            if not has_unread_request:
                self.force_close()

    def abort(self) -> None:
        self._wire.abort()

    async def linger(self) -> None:
        """Let the client finish sending. A close with input unread is a reset, which can lose what it was last told.

        HAProxy resets its own client even on a half-close, so that waits for a pause. A client's close cancels this.
        """
        self.discard_input()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                received = 0
                while received < self.received:
                    received = self.received
                    await asyncio.sleep(_PAUSE_SECONDS)
                if self.transport and self.transport.can_write_eof():  # TLS has a farewell instead
                    self.transport.write_eof()
                    await asyncio.Event().wait()

    def _phase(self) -> str:
        if self.transport is None or self.transport.is_closing():
            return "closing"
        if request := self.current_request:
            return "busy" if request.content.is_eof() or self.reading_paused else "body"
        if not self.awaits_request:
            return "busy"
        return "head" if self._in_head else "idle" if self.request_count else "new"

    def _refuse_body(self, body: StreamReader, error: GatewayError) -> None:
        self.close()
        body.set_exception(error)
        body.feed_eof()

    def _drop(self, reason: str) -> None:
        self._group.dropped[reason] += 1
        self._wire.abort()

    def _is_sending(self) -> bool:
        with contextlib.suppress(AttributeError):  # a TLS transport that has let go of its connection
            if self._wire.get_write_buffer_size():
                return True
        return self._queued(termios.TIOCOUTQ) > 0

    def _queued(self, which: int) -> int:
        """Bytes in one of the kernel's two queues for this socket."""
        try:
            count = fcntl.ioctl(self._wire.get_extra_info("socket").fileno(), which, bytes(4))
        except (OSError, ValueError, AttributeError):
            return 0
        return int.from_bytes(count, sys.byteorder)


class Connections:
    def __init__(self, limits: ClientLimits) -> None:
        self.limits = limits
        self.open: set[Connection] = set()
        self.senders = Senders()
        self.dropped: Counter[str] = Counter(dict.fromkeys(("connections", "header", "body", "send"), 0))
        self.draining = False  # each reply is its connection's last
        self.closing = False  # and idle connections are closed

    def sweep(self) -> None:
        now = asyncio.get_running_loop().time()
        for connection in list(self.open):
            try:
                connection.sweep(now)
            except Exception:
                connection.abort()  # or it would keep the sweep from reaching the others, each time
                raise

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.limits.header_timeout / 4, self.limits.body_timeout / 4))
            self.sweep()


async def announce_close(request: web.Request, response: web.StreamResponse) -> None:
    """For `on_response_prepare`. A client that is told never sends a request into a closing connection."""
    connection = request.protocol
    if isinstance(connection, Connection) and connection.is_last_reply:
        response.force_close()
        response.headers["Connection"] = "close"
