"""The three terms of the cost: this conversation's prompt, a widely shared opening, and booked load."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Candidate, Request, Scorer


class ConversationCache(Scorer):
    """Moving a conversation is pure loss, so this carries a large weight."""

    kind = "affinity"

    def stake(self, request: Request) -> float:
        own = request.tokens - request.shared_tokens
        # Without a floor, a short conversation would follow every small change in load.
        held = any(warm.holder for warm in request.caches.values())
        return max(own, request.routing.min_conversation_tokens) if held else own

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        shared, stake = request.shared_tokens, self.stake(request)
        floor = stake - (request.tokens - shared)  # only a holder earns the part that is not real tokens
        return [(max(0, c.cached_tokens - shared) + floor * c.holder) / stake for c in candidates]


class SharedPrefixCache(Scorer):
    """Copying a popular opening to another worker pays back many times, so this carries a small weight."""

    kind = "affinity"

    def stake(self, request: Request) -> float:
        return request.shared_tokens

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        return [min(1.0, c.cached_tokens / request.shared_tokens) for c in candidates]


class BookedLoad(Scorer):
    """Prefill tokens and active requests, as booked by every replica, for the endpoint's weight."""

    kind = "balance"
    live = True

    def stake(self, request: Request) -> float:
        return 1 / request.model.least_weight

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        least = request.model.least_weight
        return [1 - least / c.route.endpoint.spec.weight for c in candidates]
