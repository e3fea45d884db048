"""The best score, which is the lowest cost."""

from gateway.scheduling.contracts import Candidate, Request
from gateway.scheduling.rendezvous import draw


class MaxScore:
    """Ties go by a weighted rendezvous hash, so replicas agree on them."""

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        seed = request.seed
        ordered = sorted(
            candidates,
            key=lambda c: (c.demotion, c.priority, c.cost, draw(seed, c.route.salt, c.route.endpoint.spec.weight)),
        )
        tier, last = -1, None
        for candidate in ordered:
            if (standing := (candidate.demotion, candidate.priority)) != last:
                tier, last = tier + 1, standing
            candidate.tier = tier
        return ordered
