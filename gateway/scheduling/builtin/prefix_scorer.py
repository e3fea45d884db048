"""How much of this conversation's prompt each endpoint has cached."""

from collections.abc import Sequence

from gateway.catalog.schema import Routing
from gateway.scheduling.contracts import Candidate, Request, Scorer


class Prefix(Scorer):
    """Moving a conversation is pure loss, so this carries a large weight."""

    kind = "affinity"
    reads_index = True

    def default_weight(self, routing: Routing) -> float:
        return routing.conversation_weight

    def stake(self, request: Request) -> float:
        own = request.tokens - request.shared_tokens
        # Without a floor, a short conversation would follow every small change in load.
        held = any(warm.holder for warm in request.caches.values())
        return max(own, request.routing.min_conversation_tokens) if held else own

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        shared, stake = request.shared_tokens, self.stake(request)
        floor = stake - (request.tokens - shared)  # only a holder earns the part that is not real tokens
        return [(max(0, c.cached_tokens - shared) + floor * c.holder) / stake for c in candidates]
