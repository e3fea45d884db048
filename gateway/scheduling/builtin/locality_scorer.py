"""The replica's own region first."""

from collections.abc import Sequence

from gateway.catalog.schema import Routing
from gateway.scheduling.contracts import Candidate, Request, Scorer


class Locality(Scorer):
    kind = "distribution"

    def default_weight(self, routing: Routing) -> float:
        return routing.other_region_tokens

    def stake(self, request: Request) -> float:
        return 1.0 if request.replica.region else 0.0

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        near = (request.replica.region, None)
        return [float(c.route.endpoint.spec.region in near) for c in candidates]
