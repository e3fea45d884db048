"""Any endpoint of the best tier, with equal chances."""

import random

from gateway.scheduling.contracts import Candidate, Request, in_fixed_order


class Random:
    ignores_scores = True

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        return in_fixed_order(random.sample(candidates, len(candidates)))
