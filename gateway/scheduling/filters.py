"""Filters that drop candidates."""

from gateway.scheduling.contracts import Candidate, Request


class InService:
    """A disabled endpoint takes nothing; a draining one keeps only the conversations that it holds."""

    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        return [
            c
            for c in candidates
            if (state := c.route.endpoint.spec.state) == "active" or (c.holder and state == "draining")
        ]
