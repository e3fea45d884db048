"""The contract between a request's life cycle and whatever reads an upstream's reply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Protocol

from msgspec import Struct

from providers.failures import Failure, broken, gave_up
from providers.formats.common import keepalives, piecewise, sse
from providers.usage import Usage

# In the formats whose output is a list of items, the finish reason comes only with the usage, after the last item.
_ITEM_END = re.compile(rb'"(?:response\.[a-z_]++\.done|content_block_stop|contentBlockStop)"')


class Reply(Struct):
    """A reply that was not streamed."""

    body: bytes  # for the client
    usage: Usage | None = None
    failure: Failure | None = None  # an error inside a 200
    output_estimate: int = 0  # in tokens, for when there is no usage
    state_ids: tuple[str, ...] = ()  # what the upstream now holds for the caller


class Relay(ABC):
    """One streamed reply: the upstream's bytes in, the client's bytes out.

    Bad input never raises; it sets `failure`. The caller holds the output back until `started`,
    stops at `done` or `failure`, and after a failure writes the client's error event itself.
    """

    def __init__(self) -> None:
        self.started = False  # real output has begun, as opposed to openings, pings and comments
        self.finished = False  # the finish reason has been seen: only usage and the terminal event should follow
        self.done = False  # the terminal event has been seen
        self.failure: Failure | None = None
        self.usage: Usage | None = None  # as far as reported; final only when `done`
        self.state_ids: list[str] = []  # what the upstream now holds for the caller; the caller empties it
        self.held = 0  # bytes of an event that has not all come
        self.on_output: Callable[[], None] | None = None  # if set, it hears of all that is not a keep-alive

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """Take any slice of the upstream's body; return whole events for the client."""

    @abstractmethod
    def finish(self) -> bytes:
        """The upstream closed, or is no longer waited for. Afterwards either `done` or `failure` is set."""

    @abstractmethod
    def output_estimate(self) -> int:
        """Output tokens so far, for a stream that ends without usage."""

    def may_be_whole(self) -> bool:
        """Whether the output so far may be all of it, so that only the usage is still to come."""
        return self.finished

    def position(self) -> tuple[str, int]:
        """The response's id and the next event's number, in a format that has them."""
        return "", 0


class Framing(Protocol):
    """Turns an upstream's bytes into whole server-sent events."""

    held: int  # bytes of an event that has not all come

    def feed(self, chunk: bytes) -> bytes: ...

    def rest(self) -> bytes: ...


class EventRelay(Relay):
    """A relay whose upstream speaks server-sent events."""

    terminal_event: ClassVar[bytes] = b""  # for the client, if a finished reply lacks its own

    def __init__(self, framer: Framing | None = None) -> None:
        super().__init__()
        self._framer = framer or sse.Framer()
        self._last_block = b""

    def feed(self, chunk: bytes) -> bytes:
        try:
            block = self._framer.feed(chunk)
        except sse.EventTooLarge:
            self.failure = gave_up("sent an event over the size limit")
            return b""
        self.held = self._framer.held
        if self.on_output and keepalives.has_output(block):
            self.on_output()
        if not block:
            return b""
        self._last_block = block
        return self.on_block(block)

    def may_be_whole(self) -> bool:
        if len(self._last_block) > piecewise.PIECE:  # only what repeats a whole item is that long
            return True
        last_event = self._last_block.rstrip().rpartition(b"\n\n")[2]
        return self.finished or _ITEM_END.search(last_event) is not None

    def finish(self) -> bytes:
        rest = self._framer.rest()
        output = self.on_block(rest) if rest and not (self.done or self.failure) else b""
        if not (self.done or self.failure) and self.ends_by_closing():
            self.done = True
            output += self.terminal_event
        if not (self.done or self.failure):
            self.failure = broken("closed its stream before the end of the reply")
        return output if self.done else b""  # the piece of an event that was cut off is not passed on

    def on_block(self, block: bytes) -> bytes:
        output = []
        for event in sse.events(block):
            if self.done or self.failure:
                break
            output.append(self.on_event(event))
        return b"".join(output)

    @abstractmethod
    def on_event(self, event: sse.Event) -> bytes:
        """Return what the client gets for one event."""

    def ends_by_closing(self) -> bool:
        """Whether the reply is whole at this point, though no terminal event came."""
        return self.finished
