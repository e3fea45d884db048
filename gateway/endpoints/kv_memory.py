"""What a process learns of self-hosted engines' KV memory: how much there is, and for how long it is wanted."""

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gateway.catalog.snapshot import Endpoint, Snapshot
from gateway.scheduling.contracts import EndpointFacts

_SAMPLES = 256  # of each kind; older ones are forgotten
_ENOUGH = 3  # hits or misses, since any one may be chance
# Our counts are estimates, so what an engine reports is overruled only by a wide margin.
_FAR_MORE, _FAR_LESS = 1.25, 0.5
_BEYOND_HITS = 1.25
_RETURN_SHARE = 0.75
_FIRST_WINDOW, _ENOUGH_PAUSES = 10.0, 8
_SCALE_STEP, _MAX_SCALE = 0.02, 4.0


class Capacity(NamedTuple):
    tokens: int  # 0 if it is not known
    source: Literal["set", "reported", "learned"] | None


class EngineMemory:
    """An engine evicts what was used longest ago. So a hit shows that its memory holds at least what has been used
    since, and a miss that it holds less. Hits overrule the misses that they contradict.
    """

    def __init__(self) -> None:
        self.scale = 1.0  # the tokens that a request leaves in memory, for each that we estimate in its prompt
        self._samples: deque[tuple[int, bool]] = deque(maxlen=_SAMPLES)  # a depth in the cache, and whether it hit
        self._at_least = self._at_most = 0

    def counted(self, estimate: int, tokens: int) -> None:
        if 1 / _MAX_SCALE <= (ratio := tokens / estimate) <= _MAX_SCALE:
            self.scale += _SCALE_STEP * (ratio - self.scale)

    def observe(self, depth: int, *, hit: bool) -> None:
        self._samples.append((depth, hit))
        self._at_least = min(heapq.nlargest(_ENOUGH, (depth for depth, hit in self._samples if hit)), default=0)
        misses = sorted(depth for depth, hit in self._samples if not hit and depth >= self._at_least)
        self._at_most = misses[_ENOUGH - 1] if self._at_least and len(misses) >= _ENOUGH else 0

    def capacity(self, reported: int) -> Capacity:
        between = (self._at_least + self._at_most) // 2 if self._at_most else 0
        if not reported:
            return Capacity(between, "learned" if between else None)
        if self._at_least > _FAR_MORE * reported or 0 < self._at_most < _FAR_LESS * reported:
            return Capacity(between or self._at_least, "learned")
        return Capacity(reported, "reported")

    def guess(self, largest_known: int) -> int:
        """For want of a capacity. It goes beyond the deepest hits, or nothing would be kept to hit any deeper."""
        return max(largest_known, round(_BEYOND_HITS * self._at_least)) if largest_known else 0


class Pauses:
    """The window is the pause within which three quarters of a pool's tokens are either used again, or never.

    A longer one keeps memory for few returns, and a shorter one gives away memory that is about to be wanted.
    For each conversation that starts, one ends. So a first turn stands for a last one, which needs no window at all.
    """

    def __init__(self) -> None:
        self.window = _FIRST_WINDOW
        # Where requests are held, others wait while memory is kept. That pays only if most of it is used again.
        self.held_window = _FIRST_WINDOW
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)
        self._count = 0

    def observe(self, seconds: float, tokens: int) -> None:
        self._samples.append((seconds, tokens))
        self._count += 1
        if self._count % _ENOUGH_PAUSES:
            return
        wanted = left = _RETURN_SHARE * sum(tokens for _, tokens in self._samples)
        for pause, weight in sorted(self._samples):
            self.window, left = pause, left - weight
            if left <= 0:
                break
        returned = sum(tokens for pause, tokens in self._samples if pause)
        self.held_window = self.window * (returned / wanted) ** 2 if returned < wanted else self.window


class KvMemory:
    def __init__(self) -> None:
        self.engines: defaultdict[str, EngineMemory] = defaultdict(EngineMemory)  # by endpoint
        self.pauses: defaultdict[str, Pauses] = defaultdict(Pauses)  # by provider

    def capacity(self, endpoint: Endpoint, facts: Mapping[str, EndpointFacts]) -> Capacity:
        if given := endpoint.spec.kv_cache_tokens:
            return Capacity(given, "set")
        known = facts.get(endpoint.id)
        return self.engines[endpoint.id].capacity(known.kv_cache_tokens if known else 0)

    def keep_only(self, snapshot: Snapshot) -> None:
        for gone in self.engines.keys() - snapshot.endpoints.keys():
            del self.engines[gone]
        for gone in self.pauses.keys() - {provider.name for provider in snapshot.spec.providers}:
            del self.pauses[gone]
