"""The conversations in engines' KV memory, for one process. `redis/fleet/residents.lua` is the same for Redis."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from gateway.state.residency import FORGET_SECONDS, MAX_CONVERSATIONS, Footprint, Occupancy


@dataclass(slots=True)
class _Conversation:
    tokens: int
    booking: str = ""  # while it runs
    idle_since: float = 0.0


class Residents:
    """One endpoint's. A conversation passes from `_running` to `_recent`, and when the window ends, to `_older`."""

    def __init__(self) -> None:
        self._running: dict[str, _Conversation] = {}
        self._recent: OrderedDict[str, _Conversation] = OrderedDict()  # the longest idle first, as in `_older`
        self._older: OrderedDict[str, _Conversation] = OrderedDict()
        self._tokens = 0  # of the running and the recent
        self._window = 0.0

    def __len__(self) -> int:
        return len(self._running) + len(self._recent) + len(self._older)

    def resident_tokens(self) -> int:
        now = time.time()
        while self._recent and _oldest(self._recent).idle_since <= now - self._window:
            name, conversation = self._recent.popitem(last=False)
            self._older[name] = conversation
            self._tokens -= conversation.tokens
        while self._older and _oldest(self._older).idle_since <= now - FORGET_SECONDS:
            self._older.popitem(last=False)
        return self._tokens

    def occupancy(self, footprint: Footprint) -> Occupancy:
        self._window = footprint.window_ms / 1000
        resident = self.resident_tokens()
        if not (found := self._earlier_turn(footprint)):
            return Occupancy(resident)
        name, earlier = found
        if name not in self._older:
            resident -= earlier.tokens
        if earlier.booking:
            return Occupancy(resident, 0)
        distance = 0
        for other in self._latest_first():
            if other is earlier:
                break
            distance += other.tokens
        return Occupancy(resident, distance, round(1000 * (time.time() - earlier.idle_since)))

    def has_room(self, footprint: Footprint, running_requests: int) -> bool:
        """Whether it fits beside the conversations that run, and those that are within their grace."""
        if not footprint.capacity:
            return True
        cutoff = time.time() - footprint.grace_ms(running_requests) / 1000
        found = self._earlier_turn(footprint)
        kept = takewhile(lambda other: other.booking or other.idle_since > cutoff, self._latest_first())
        tokens = sum(other.tokens for other in kept if not (found and other is found[1]))
        return tokens + footprint.tokens <= footprint.capacity

    def start(self, booking: str, footprint: Footprint) -> None:
        """A turn takes the place of the one before it."""
        if found := self._earlier_turn(footprint):
            self._remove(found[0])
        if footprint.opening:
            name, tokens = footprint.opening
            self._put(name, _Conversation(tokens, idle_since=time.time()))
        self._put(footprint.name, _Conversation(footprint.tokens, booking))

    def reserve(self, booking: str, footprint: Footprint) -> None:
        """Keep room for a waiter, under its booking's id, until it comes to claim it."""
        self._put(booking, _Conversation(footprint.tokens, booking))

    def leave(self, footprint: Footprint) -> None:
        """The conversation has gone on elsewhere. Its place still tells whether the old copy has been evicted."""
        if (found := self._earlier_turn(footprint)) and not found[1].booking:
            name, earlier = found
            if name in self._recent:
                self._tokens -= earlier.tokens
            earlier.tokens = 0

    def end(self, booking: str, name: str, *, was_served: bool) -> None:
        if (running := self._running.get(name)) and running.booking == booking:
            self._remove(name)
            if was_served and name != booking:
                self._put(name, _Conversation(running.tokens, idle_since=time.time()))

    def _latest_first(self) -> Iterator[_Conversation]:
        return chain(self._running.values(), reversed(self._recent.values()), reversed(self._older.values()))

    def _earlier_turn(self, footprint: Footprint) -> tuple[str, _Conversation] | None:
        for name in footprint.earlier_names:
            if found := self._running.get(name) or self._recent.get(name) or self._older.get(name):
                return name, found
        return None

    def _put(self, name: str, conversation: _Conversation) -> None:
        self._remove(name)
        if len(self) >= MAX_CONVERSATIONS and (idle := self._older or self._recent):
            self._remove(next(iter(idle)))
        (self._running if conversation.booking else self._recent)[name] = conversation
        self._tokens += conversation.tokens

    def _remove(self, name: str) -> None:
        if resident := self._running.pop(name, None) or self._recent.pop(name, None):
            self._tokens -= resident.tokens
        self._older.pop(name, None)


def _oldest(idle: OrderedDict[str, _Conversation]) -> _Conversation:
    return next(iter(idle.values()))
