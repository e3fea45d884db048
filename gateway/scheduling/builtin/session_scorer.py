"""The endpoint that the caller's own key last went to."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Candidate, Request, Scorer


class Session(Scorer):
    kind = "affinity"
    reads_index = True

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        return [float(c.known_by in ("explicit", "session")) for c in candidates]
