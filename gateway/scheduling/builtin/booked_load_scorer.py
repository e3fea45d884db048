"""The work that the gateway has sent to each endpoint."""

from collections.abc import Sequence

from gateway.catalog.schema import Routing
from gateway.scheduling.contracts import Candidate, Request, Scorer


class BookedLoad(Scorer):
    """Prefill tokens and active requests, as booked by every replica, for the endpoint's weight."""

    kind = "balance"
    live = True

    def default_weight(self, routing: Routing) -> float:
        return 1.0

    def stake(self, request: Request) -> float:
        return 1 / request.model.least_weight

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        least = request.model.least_weight
        return [1 - least / c.route.endpoint.spec.weight for c in candidates]
