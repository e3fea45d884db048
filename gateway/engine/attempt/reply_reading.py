"""Reading an upstream's reply in its tenant's share of CPU and memory: a tiny request can ask for a huge one."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from gateway.engine.attempt.deadlines import Deadlines
from gateway.engine.fair_share import SMALL_BODY, Share
from gateway.engine.work_queue import LARGE
from gateway.transport import UpstreamResponse
from providers.formats.common import piecewise
from providers.formats.common.relay import Relay

_SLICE = 32 << 10  # bytes of a stream, which may be 300 events to convert

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


async def read_whole(response: UpstreamResponse, limit: int, share: Share, deadlines: Deadlines) -> bytes:
    """Of a body that is over the limit, only enough to show that."""
    pieces, size = [], 0
    while size <= limit and (piece := await response.read()):
        pieces.append(piece)
        if (size := size + len(piece)) > SMALL_BODY:
            with deadlines.paused():
                await share.hold_reply(size)
                await share.pace_reading(len(piece))
    if size <= SMALL_BODY:
        return b"".join(pieces)
    return await work_on_reply(share, deadlines, size, piecewise.join_bytes, pieces)


async def work_on_reply(
    share: Share, deadlines: Deadlines, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result:
    with deadlines.paused():
        return await share.run_on(size, work, *arguments)


class StreamFeed:
    """Gives a stream to its relay: at once while the tenant's streams have had little of this turn of the event loop,
    and otherwise a slice at a time, behind its other work. Tokens that come meanwhile are then relayed together.
    """

    __slots__ = ("_deadlines", "_job", "_relay", "_response", "_share", "unfed")

    def __init__(self, response: UpstreamResponse, relay: Relay, share: Share, deadlines: Deadlines) -> None:
        self.unfed = b""  # it must go first, through `next`
        self._response, self._relay, self._share, self._deadlines = response, relay, share, deadlines
        self._job: asyncio.Task[bytes] | None = None

    def now(self, chunk: bytes) -> bytes | None:
        """The output for the client, or None if the chunk has been kept for `next`."""
        relay, share = self._relay, self._share
        if len(chunk) + relay.held > _SLICE or not share.may_relay(len(chunk)):
            self.unfed = chunk
            self._response.pause()
            return None
        if len(output := relay.feed(chunk)) > _SLICE:  # such as a last event, which repeats the whole reply
            share.may_relay(len(output))
        return output

    async def next(self) -> bytes:
        """The output for the next piece, or for the stream's end. After a cancellation it goes on where it was."""
        relay, share = self._relay, self._share
        if not (self.unfed or self._job):
            if not (chunk := await self._response.read()):
                return await self._run(relay.held, relay.finish) if relay.held else relay.finish()
            if (output := self.now(chunk)) is not None:
                return output
        if self._job:
            return await self._run(0, self._feed_slice)
        if relay.held + len(self.unfed) > _SLICE:
            with self._deadlines.paused():
                await share.hold_reply(relay.held)
                await share.pace_reading(self._slice_length())
        may_end_event = b"\n" in self.unfed or b"\r" in self.unfed
        return await self._run(relay.held if may_end_event else 0, self._feed_slice)

    @property
    def is_busy(self) -> bool:
        """Whether a thread may be changing the relay."""
        return self._job is not None

    async def _run(self, size: int, work: Callable[[], bytes]) -> bytes:
        if size <= LARGE and not self._job:
            return await work_on_reply(self._share, self._deadlines, size, work)
        # A thread cannot be cancelled, so its job is kept for the next call.
        self._job = self._job or asyncio.create_task(work_on_reply(self._share, self._deadlines, size, work))
        output = await asyncio.shield(self._job)
        self._job = None
        if self._relay.held <= LARGE:
            self._share.release_reply()
        return output

    def _slice_length(self) -> int:
        return self.unfed.find(b"\n", _SLICE) + 1 or len(self.unfed)

    def _feed_slice(self) -> bytes:
        length = self._slice_length()
        piece, self.unfed = self.unfed[:length], self.unfed[length:]
        return self._relay.feed(piece)
