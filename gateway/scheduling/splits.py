"""Weighted traffic splits between a model's targets."""

import math
from collections import Counter
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from gateway.catalog import schema
from gateway.scheduling.contracts import Candidate, Request
from gateway.scheduling.rendezvous import draw
from gateway.scheduling.tiers import ZERO_WEIGHT_DEMOTION


class Split:
    """Puts the targets in an order of this conversation's own, ahead of priority: the rest are its failover.

    The order is a weighted rendezvous, so replicas agree on it, and a change of one weight moves conversations
    only to or from that target.
    """

    def __init__(self, targets: Sequence[schema.Target]) -> None:
        self._shares: dict[int, tuple[int, float]] = {}  # salt and weight, by the target's identity
        seen: Counter[str] = Counter()  # two targets may differ only in their params
        for target in targets:
            seen[name := f"{target.provider}\n{target.model}"] += 1
            if target.weight:
                self._shares[id(target)] = xxh3_64_intdigest(f"{name}\n{seen[name]}".encode()), target.weight

    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]:
        seed = request.conversation or request.seed
        draws = {target: draw(seed, salt, weight) for target, (salt, weight) in self._shares.items()}
        for candidate in candidates:
            target = candidate.route.target
            candidate.priority = (draws.get(id(target), math.inf), *candidate.priority)
            if target.weight == 0:  # a demotion, so that even its own conversations leave
                candidate.demote(ZERO_WEIGHT_DEMOTION, "zero_weight")
        return candidates
