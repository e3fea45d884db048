"""How much of each server's KV cache is free."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Candidate, Request, Scorer, metrics_of, or_average


class KvUse(Scorer):
    kind = "balance"

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        uses = [metrics.kv_use if metrics else None for metrics in metrics_of(request, candidates)]
        return or_average([None if use is None else 1 - use for use in uses])
