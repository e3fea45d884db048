"""How many requests wait inside each server."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.catalog import values as v
from gateway.scheduling.contracts import Candidate, Request, Scorer, metrics_of, or_average


@dataclass(frozen=True)
class QueueDepth(Scorer):
    kind = "balance"

    full_at: v.Count = 10  # this many waiting score 0

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        return or_average(
            [max(0, 1 - m.waiting / self.full_at) if m else None for m in metrics_of(request, candidates)]
        )
