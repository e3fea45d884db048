"""A profile runs filters, then weighted scorers, then a picker. The three modes are built-in profiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gateway.catalog.schema import Mode, Routing
from gateway.catalog.snapshot import Route
from gateway.scheduling import condition, filters, pickers, scorers, tiers
from gateway.scheduling.contracts import Candidate, Filter, Picker, Request, Scorer

_FIRST: tuple[Filter, ...] = (tiers.Suitability(), filters.InService())  # whatever the profile


@dataclass(frozen=True, slots=True)
class Profile:
    filters: Sequence[Filter]
    scorers: Sequence[tuple[Scorer, float]]
    picker: Picker

    def rank(self, request: Request, routes: Sequence[Route]) -> list[Candidate]:
        candidates = [
            Candidate(route, warm.tokens, warm.known_by, warm.holder)
            if (warm := request.caches.get(route.cache))
            else Candidate(route)
            for route in routes
        ]
        for step in (*_FIRST, *self.filters):
            if not (candidates := step.filter(request, candidates)):
                return []
        for scorer, weight in self.scorers:
            if not (stake := weight * scorer.stake(request)):
                continue
            for candidate, score in zip(candidates, scorer.score(request, candidates), strict=True):
                if scorer.live:
                    candidate.load_coefficient += stake * (1 - score)
                else:
                    candidate.cost += stake * (1 - score)
        ranked = self.picker.pick(request, candidates)
        for rank, candidate in enumerate(ranked, 1):
            candidate.rank = rank
        return ranked


def for_mode(mode: Mode, routing: Routing) -> Profile:
    return _built_in(mode, routing.conversation_weight, routing.shared_weight)


@lru_cache(maxsize=16)
def _built_in(mode: Mode, conversation_weight: float, shared_weight: float) -> Profile:
    load = (scorers.BookedLoad(), 1.0)
    if mode == "fixed_order":
        return Profile([tiers.Priority()], [], pickers.FileOrder())
    if mode == "load_balance":
        return Profile([tiers.Priority(), condition.Condition()], [load], pickers.LowestCost())
    cache = [(scorers.ConversationCache(), conversation_weight), (scorers.SharedPrefixCache(), shared_weight)]
    return Profile(
        [tiers.Priority(), condition.Condition(), tiers.PromoteHolders()], [*cache, load], pickers.LowestCost()
    )
