"""Input that is costly to take apart, given to aiohttp's parser a slice at a time in its tenant's share of CPU.

One read from a socket can hold 40,000 chunks or WebSocket frames, which take the parser a tenth of a second.
"""

import asyncio
import time

from gateway import background
from gateway.engine.fair_share import UNSHARED
from gateway.http.aiohttp_internals import ServerProtocol

FIRST_SLICE = 1 << 10  # bytes, which have the head of most requests
_SLICE = 4 << 10
_STINT = 0.0003  # seconds; slices of ordinary text take so little that a whole read fits in one
_MANY_LINES = 128
_TIME_TO_AUTHENTICATE = 0.001


def has_many_lines(data: bytes) -> bool:
    """Each chunk has two. JSON seldom has any, so most reads are searched only once, and quickly."""
    end = data.rfind(b"\r")
    return end > FIRST_SLICE and data.count(b"\r\n", 0, end) > _MANY_LINES


class SlicedInput(ServerProtocol):
    """While some of it waits, nothing more is read."""

    __slots__ = ("_is_feeding", "_unfed", "is_socket", "share")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._unfed, self._is_feeding = bytearray(), False
        self.is_socket = False
        self.share = UNSHARED  # until a handler knows the tenant
        super().connection_made(transport)

    def feed(self, data: bytes) -> None:
        super().data_received(data)

    def data_received(self, data: bytes) -> None:
        is_costly = len(data) > FIRST_SLICE and (self.is_socket or has_many_lines(data))
        if not data or not (is_costly or self._unfed):
            self.feed(data)
            return
        self.stop_reading()
        is_new = not self._unfed and self.current_request is None
        self._unfed += data
        if is_new:
            self.share = UNSHARED
            self._feed_slice(FIRST_SLICE)
        self._start_feeding(_TIME_TO_AUTHENTICATE if is_new else 0)

    def may_read_again(self) -> bool:
        if self._unfed:
            self._start_feeding(0)
        return not self._unfed

    def _start_feeding(self, delay: float) -> None:
        if not self._is_feeding:
            self._is_feeding = True
            background.run_once(self._keep_feeding(delay))

    async def _keep_feeding(self, delay: float) -> None:
        try:
            await asyncio.sleep(delay)
            if self.is_socket:  # as `read_body` does for a body
                await self.share.pace_reading(len(self._unfed))
            while self._unfed and self.transport and not self.is_full:
                await self.share.run_on(0, self._feed_for_a_stint)
        except Exception:
            self.force_close()  # as the event loop does when a protocol raises
            raise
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
        if self.transport:
            self.feed(data)
