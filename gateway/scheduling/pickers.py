"""Pickers: the order of the candidates, and with it the failover order."""

from math import log

from gateway.scheduling.contracts import Candidate, Request

_MASK = (1 << 64) - 1
_SCALE = 1 / (1 << 53)


class FileOrder:
    """A fixed order: the booking only checks for room."""

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        ordered = sorted(candidates, key=lambda c: (c.demotion, c.priority, c.format_distance))
        for tier, candidate in enumerate(ordered):
            candidate.tier = tier
        return ordered


class LowestCost:
    """Ties go by a weighted rendezvous hash, so replicas agree on them without speaking to each other."""

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        seed = request.seed
        ordered = sorted(candidates, key=lambda c: (c.demotion, c.priority, c.cost, _draw(seed, c)))
        tier, last = -1, None
        for candidate in ordered:
            if (standing := (candidate.demotion, candidate.priority)) != last:
                tier, last = tier + 1, standing
            candidate.tier = tier
        return ordered


def _draw(seed: int, candidate: Candidate) -> float:
    mixed = ((seed ^ candidate.route.salt) * 0x9E3779B97F4A7C15) & _MASK
    mixed = ((mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9) & _MASK
    return -log(((mixed >> 11) + 0.5) * _SCALE) / candidate.route.endpoint.spec.weight
