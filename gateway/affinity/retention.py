"""What one cache really keeps, learned from the hits and misses that its upstream reports.

A cache evicts its oldest prompts first. So a hit shows that everything younger is still there, and a miss
that everything older has gone. Wrongly giving a prefix up costs a whole prefill, and wrongly trusting it only
some balance, so one hit overrules every miss that it contradicts, while it takes several misses to prove a loss.
"""

import math
from typing import NamedTuple

MAX_MISSES = 32
MARGIN = 1.25  # lifetimes wander with the traffic, and a hit within the margin shows it
_ENOUGH = 3  # misses, for a cache that never misses by chance
_FALSE_ALARMS = 0.001
_MISS_MEMORY = 8  # a miss counts for this many times its age, so a lifetime that has grown is found out
_HIT_MEMORY = 4
_MIN_MEMORY = 10.0
_SUDDEN = 0.5  # a miss this much younger than a recent hit is not ordinary eviction


class _Miss(NamedTuple):
    age: float
    at: float  # when the request was sent
    conversation: int
    sudden: bool


class Retention:
    def __init__(self) -> None:
        self._lifetime = math.inf
        self.emptied_at = -math.inf  # a prefix last sent before this is gone
        self.restarts = 0
        self._review_at = math.inf  # when the next miss is forgotten
        self._misses: list[_Miss] = []
        self._kept, self._kept_until = 0.0, -math.inf  # the greatest age of a recent hit
        self._flakiness = 0.0  # overruled misses for each hit

    def lifetime(self, now: float) -> float:
        """For how long it keeps an unused prefix; infinite if it has not been seen to lose any."""
        if now >= self._review_at:
            self._conclude(now)
        return self._lifetime

    def horizon(self, now: float) -> float:
        """The age from which a prefix is taken to be gone."""
        return min(MARGIN * self.lifetime(now), now - self.emptied_at)

    def hit(self, age: float, at: float) -> None:
        if age >= self._kept or at > self._kept_until:
            self._kept, self._kept_until = age, at + max(_MIN_MEMORY, _HIT_MEMORY * age)
        overruled = [miss for miss in self._misses if _contradicts(age, at, miss)]
        by_chance = len(overruled)
        if at - age < self.emptied_at < at:
            self.emptied_at, by_chance = -math.inf, by_chance + _ENOUGH
        self._flakiness += 0.02 * (by_chance - self._flakiness)
        if overruled:
            self._misses = [miss for miss in self._misses if miss not in overruled]
            self._conclude(at)

    def miss(self, age: float, at: float, conversation: int) -> None:
        if at - age <= self.emptied_at:
            return
        sudden = age < _SUDDEN * min(self._kept, self._lifetime) and at <= self._kept_until
        # One odd conversation, such as one whose template rewrites its history, must not speak for the cache.
        others = [miss for miss in self._misses if miss.conversation != conversation]
        self._misses = [*others[1 - MAX_MISSES :], _Miss(age, at, conversation, sudden)]
        self._conclude(at)

    def restarted(self, at: float) -> None:
        """Whatever was sent before `at` is gone."""
        if at <= self.emptied_at:
            return
        # The moment is found bit by bit, as ever later prompts turn out to be missing.
        self.restarts += at - self.emptied_at > max(_MIN_MEMORY, self._kept)
        self.emptied_at = at
        self._misses = [miss for miss in self._misses if not (miss.at - miss.age <= at <= miss.at)]
        self._conclude(at)

    def _conclude(self, now: float) -> None:
        misses = self._misses = [miss for miss in self._misses if _forgotten_at(miss) > now]
        chance = max(_FALSE_ALARMS, min(self._flakiness, 0.7))
        enough = max(_ENOUGH, math.ceil(math.log(_FALSE_ALARMS, chance)))
        ages = sorted(miss.age for miss in misses if not miss.sudden)
        self._lifetime = ages[enough - 1] if len(ages) >= enough else math.inf
        self._review_at = min(map(_forgotten_at, misses), default=math.inf)
        sent = [miss.at - miss.age for miss in misses if miss.sudden]
        if len(sent) >= enough:
            self._misses = [miss for miss in misses if not miss.sudden]
            self.restarted(max(sent))


def _contradicts(age: float, at: float, miss: _Miss) -> bool:
    if miss.sudden:
        return at - age <= miss.at - miss.age and at >= miss.at
    return age >= miss.age


def _forgotten_at(miss: _Miss) -> float:
    return miss.at + max(_MIN_MEMORY, _MISS_MEMORY * miss.age)
