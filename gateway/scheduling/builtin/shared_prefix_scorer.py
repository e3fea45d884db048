"""How much of a widely shared opening each endpoint has cached."""

from collections.abc import Sequence

from gateway.catalog.schema import Routing
from gateway.scheduling.contracts import Candidate, Request, Scorer

_USES_PER_COPY = 4


class SharedPrefix(Scorer):
    """Copying a popular opening to another worker pays back many times, so this carries a small weight."""

    kind = "affinity"
    reads_index = True

    def default_weight(self, routing: Routing) -> float:
        return routing.shared_weight

    def stake(self, request: Request) -> float:
        # Once it has paid for a copy on every worker several times over, it stops drawing conversations to a few.
        return 0 if request.shared_uses > _USES_PER_COPY * len(request.model.routes) else request.shared_tokens

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        return [min(1.0, c.cached_tokens / request.shared_tokens) for c in candidates]
