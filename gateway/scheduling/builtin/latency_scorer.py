"""Each endpoint's recent time to first output, against the fastest one's."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Candidate, Request, Scorer


class Latency(Scorer):
    kind = "balance"

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        times = [facts.ttft if (facts := request.facts.get(c.route.endpoint.id)) else None for c in candidates]
        fastest = min(filter(None, times), default=0)
        return [fastest / time if time else 1.0 for time in times]  # only traffic can measure a new one
