"""The nearest format, then the order of the file."""

from gateway.scheduling.contracts import Candidate, Request, in_fixed_order


class FileOrder:
    ignores_scores = True

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        return in_fixed_order(candidates, key=lambda c: (c.demotion, c.priority, c.format_distance))
