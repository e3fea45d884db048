"""Input that would hold up the event loop, given to aiohttp a slice at a time in its tenant's share of CPU.

One read from a socket can hold 40,000 chunks or WebSocket frames, which take the parser a tenth of a second. And one
turn of the loop can bring a request, or a hang-up, on each of thousands of connections.
"""

import asyncio
import time
from collections.abc import Callable

from aiohttp import StreamReader

from gateway import background
from gateway.engine.fair_share import Share
from gateway.http.aiohttp_internals import ServerProtocol

_SHORT = 1 << 10  # bytes that are quick to parse, whatever they are
_SLICE = 4 << 10
_STINT = 0.0003  # seconds; slices of ordinary text take so little that a whole read fits in one
_MANY_LINES = 128
_CROWD = 16  # reads and hang-ups; a turn takes up to twice as many before the rest are queued
_OPERATORS_PATHS = (b"/healthz", b"/readyz", b"/metrics", b"/admin/")


def has_many_lines(data: bytes) -> bool:
    """Each chunk has two. JSON seldom has any, so most reads are searched only once, and quickly."""
    end = data.rfind(b"\r")
    return end > _SHORT and data.count(b"\r\n", 0, end) > _MANY_LINES


class Senders:
    """What a listener's connections have in common: how busy they are, and how to tell whose a request is."""

    def __init__(self) -> None:
        self.tenants_share: Callable[[bytes], Share | None] = lambda head: None
        self.strangers = Share.for_strangers()
        self._operators = Share.for_strangers()  # apart, or a probe would wait behind a job whose key was revoked
        self._events = 0

    def share_for(self, data: bytes) -> Share:
        """Whose turn a request that begins with `data` waits for."""
        if share := self.tenants_share(data):
            return share
        return self._operators if data.startswith(_OPERATORS_PATHS, data.find(b" ", 0, 8) + 1) else self.strangers

    def is_crowded(self) -> bool:
        """Count one more event in this turn of the loop."""
        self._events += 1
        if self._events == _CROWD:
            asyncio.get_running_loop().call_soon(self._end_turn)
        return self._events > 2 * _CROWD

    def _end_turn(self) -> None:
        self._events = 0


class SlicedInput(ServerProtocol):
    """At most two reads wait here. Then nothing more is read."""

    __slots__ = ("_body", "_is_feeding", "_unfed", "is_socket", "senders", "share")

    senders: Senders

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._unfed, self._is_feeding = bytearray(), False
        self._body: StreamReader | None = None  # the last that the parser has begun
        self.is_socket = False
        self.share: Share | None = None  # of the request in hand, once that is known
        super().connection_made(transport)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether the socket stays open for now. To close it takes the kernel far longer than to queue that."""
        if not (self.transport and self.transport.can_write_eof() and self.senders.is_crowded()):  # TLS cannot
            return False
        self._unfed.clear()
        self._share_to_charge.queue(self.transport.close, is_urgent=True)
        return True

    def connection_lost(self, error: BaseException | None) -> None:
        self._unfed.clear()
        self._body = None  # it leads back here
        if self.senders.is_crowded():  # ahead of the tenant's other work, some of which it may cancel
            self._share_to_charge.queue(super().connection_lost, error, is_urgent=True)
        else:
            super().connection_lost(error)

    @property
    def has_unfed_input(self) -> bool:
        return bool(self._unfed)

    @property
    def _share_to_charge(self) -> Share:
        return self.share or self.senders.strangers

    def feed(self, data: bytes) -> None:
        super().data_received(data)
        self._body = self.newest_body or self._body

    def data_received(self, data: bytes) -> None:
        if not data:  # aiohttp's own call, to go on with what it has
            self.feed(data)
            return
        is_costly = len(data) > _SHORT and (self.is_socket or has_many_lines(data))
        is_crowded = self.senders.is_crowded()
        # A proxy may send another tenant's request as soon as it has a reply, which is before aiohttp awaits one.
        if not (self._unfed or self.is_socket) and (self._body is None or self._body.is_eof()):
            self.share = self.senders.share_for(data) if is_costly or is_crowded else None
        if is_costly or self._unfed:
            self.stop_reading()
            self._unfed += data
            self._start_feeding()
        elif is_crowded and self.share:  # a task for each would cost almost as much as it put off
            self._unfed += data
            self._is_feeding = True
            self.share.queue(self._feed_queued_read, len(data))
        else:
            self.feed(data)

    def may_read_again(self) -> bool:
        if self._unfed:
            self._start_feeding()
        return not self._unfed

    def _feed_queued_read(self, length: int) -> None:
        self._is_feeding = False
        self._feed_slice(length)
        if self._unfed:
            self._start_feeding()
        elif self.transport and not self.is_full:
            self.read_again()  # aiohttp may have asked meanwhile

    def _start_feeding(self) -> None:
        if not self._is_feeding:
            self._is_feeding = True
            background.run_once(self._keep_feeding())

    async def _keep_feeding(self) -> None:
        try:
            if self.is_socket and self.share:  # as `read_body` does for a body
                await self.share.pace_reading(len(self._unfed))
            while self._unfed and self.transport and not self.is_full:
                await self._share_to_charge.run_on(0, self._feed_for_a_stint)
        finally:
            self._is_feeding = False
        if self.transport and not self.is_full:
            self.read_again()

    def _feed_for_a_stint(self) -> None:
        ends = time.monotonic() + _STINT
        self._feed_slice(_SLICE)
        while self._unfed and not self.is_full and time.monotonic() < ends:
            self._feed_slice(_SLICE)

    def _feed_slice(self, length: int) -> None:
        data = bytes(self._unfed[:length])
        del self._unfed[:length]
        try:
            if data and self.transport:
                self.feed(data)
        except Exception:
            self.force_close()  # as the event loop does when a protocol raises
            raise
