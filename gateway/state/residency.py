"""The part of the State contract that concerns the KV memory of self-hosted engines.

For each endpoint, the State keeps the conversations that were sent there, in the order in which the engine would evict
them. A conversation is *resident* while it runs, and for a window after that, in which its next turn is likely.
`redis/fleet/residents.lua` has the same formulas.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

MAX_CONVERSATIONS = 2048  # for an endpoint; beyond it, those that have been idle longest are forgotten
FORGET_SECONDS = 3600.0  # after this long, an idle conversation is forgotten anyway
# Wrongly giving a prefix up costs a whole prefill. Wrongly trusting it costs little, unless the engine is crowded.
# So an engine that is at most half full draws a conversation until a memory this much larger would have lost it.
_COST_MARGIN = 1.25
# A prefill stalls every request that runs beside it, and so does the later one of each conversation that it evicts.
# So the grace is short on an engine with nothing to do, and grows with the stall. These are in windows.
_MIN_GRACE, _GRACE_PER_STALL, _MAX_GRACE = 0.3, 3, 2.5


class Occupancy(NamedTuple):
    """An engine's memory, as one request finds it."""

    resident_tokens: int  # other than those of the request's own conversation
    # What has been used since the conversation's last turn there, and so would outlast it. -1 if it had no turn there.
    reuse_distance: int = -1
    idle_ms: int = 0  # since that turn ended


class Footprint(Struct, frozen=True, array_like=True):
    """What a request takes of one engine's memory. Counts are in the engine's own tokens."""

    name: str  # of the conversation, as this turn will leave it
    tokens: int  # without a widely shared opening
    capacity: int = 0  # 0 if it is not known
    window_ms: int = 0
    crowding_cost: float = 0  # for the square of the resident tokens
    earlier_names: Sequence[str] = ()  # that its last turn there may have left it under
    cached_tokens: int = 0  # how many of `tokens` the index expects there
    eviction_cost: float = 0  # for each of those that turns out to be gone
    opening: tuple[str, int] | None = None  # the name and tokens of a widely shared opening, which is counted once

    @property
    def could_fit(self) -> bool:
        """Whether it is known to fit in the engine's memory when that is empty."""
        return self.tokens + (self.opening[1] if self.opening else 0) <= self.capacity

    def evicted_tokens(self, found: Occupancy, margin: float = 1) -> int:
        if not self.capacity or found.reuse_distance < 0:
            return 0
        beyond = found.reuse_distance + self.cached_tokens - int(margin * self.capacity)
        return min(self.cached_tokens, max(0, beyond))

    def cost(self, found: Occupancy) -> float:
        resident = found.resident_tokens + self.tokens
        margin = _COST_MARGIN if 2 * resident <= self.capacity else 1
        return self.crowding_cost * resident**2 + self.eviction_cost * self.evicted_tokens(found, margin)

    def is_warm(self, found: Occupancy, *, is_holder: bool) -> bool:
        """Whether the engine still has half of the conversation's last turn, or else half of this prompt."""
        wanted = self.cached_tokens if is_holder and self.cached_tokens else self.tokens
        return 2 * (self.cached_tokens - self.evicted_tokens(found)) >= wanted

    def grace_ms(self, running_requests: int) -> int:
        """For how long after its last turn a conversation is safe from this request, if that may be held."""
        stall = running_requests * self.tokens / self.capacity
        return int(self.window_ms * min(_MAX_GRACE, _MIN_GRACE + _GRACE_PER_STALL * stall))
