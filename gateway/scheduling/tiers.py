"""Filters that drop nothing, and set each candidate's tier."""

import math

from gateway.scheduling.contracts import Candidate, Request

FALLBACK_DEMOTION = 1 << 20  # outweighs every other demotion


class Priority:
    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        by_key = request.model.spec.priority_mode == "global_key"
        for candidate in candidates:
            route = candidate.route
            candidate.priority = route.priority
            if by_key:
                given = route.account.global_priority
                if given is not None and not isinstance(given, int):
                    given = given.get(request.call.format if request.call.format in given else "chat")
                candidate.priority = (math.inf if given is None else given, *route.priority)
            if route.target.fallback_only:
                candidate.demote(FALLBACK_DEMOTION, "fallback_only")
        return candidates


class PromoteHolders:
    """A conversation's holder joins the best priority. On a sticky provider it goes ahead of it."""

    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        for holder in [c for c in candidates if c.holder and not c.route.target.fallback_only]:
            if holder.route.endpoint.sticky:
                holder.priority = (-math.inf, *holder.priority)
                holder.promoted_by += ("sticky",)
            elif (best := min(c.priority for c in candidates if c.demotion == holder.demotion)) < holder.priority:
                holder.priority = best
                holder.promoted_by += ("affinity",)
        return candidates
