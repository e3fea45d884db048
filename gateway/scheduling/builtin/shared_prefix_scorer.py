"""How much of a widely shared opening each endpoint has cached."""

from collections.abc import Sequence

from gateway.catalog.schema import Routing
from gateway.scheduling.contracts import Candidate, Request, Scorer


class SharedPrefix(Scorer):
    """Copying a popular opening to another worker pays back many times, so this carries a small weight."""

    kind = "affinity"
    reads_index = True

    def default_weight(self, routing: Routing) -> float:
        return routing.shared_weight

    def stake(self, request: Request) -> float:
        return request.shared_tokens

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        return [min(1.0, c.cached_tokens / request.shared_tokens) for c in candidates]
