"""In a large pool of like endpoints, ranking the warm ones and a few others chooses as well as ranking them all."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.catalog.snapshot import Model, Route
from gateway.scheduling.contracts import Request

_LARGE = 16
_WARM, _BY_SEED, _AT_RANDOM = 3, 2, 3


@dataclass(frozen=True, slots=True)
class LargePool:
    routes: Sequence[Route]  # the best tier's
    by_cache: dict[int, list[Route]]

    def sample(self, request: Request, eligible: Sequence[Route]) -> list[Route] | None:
        """None if this request has to weigh them all."""
        model = request.model
        is_plain = request.issuers is None and request.call.format in model.plain_formats
        if not is_plain or len(eligible) != len(model.routes):
            return None
        warm = sorted(request.caches.items(), key=lambda item: (not item[1].holder, -item[1].tokens))[:_WARM]
        if any(found.holder and cache not in self.by_cache for cache, found in warm):
            return None
        chosen = [route for cache, _ in warm for route in self.by_cache.get(cache, ())[:_WARM]]
        # Replicas agree on those by the seed, even without Redis. The rest keep a common seed from making a hot spot.
        chosen += (self.routes[(request.seed + step) % len(self.routes)] for step in range(_BY_SEED))
        chosen += random.choices(self.routes, k=_AT_RANDOM)
        return list(dict.fromkeys(chosen))


def large_pool(model: Model) -> LargePool | None:
    """Only where nothing but warmth and load tells the best tier's endpoints apart."""
    spec = model.spec
    is_own = spec.profiles or spec.handler or spec.queue or any(target.weight is not None for target in spec.targets)
    if len(model.routes) <= _LARGE or is_own or spec.mode == "fixed_order" or spec.priority_mode != "provider":
        return None
    best = min((route.target.fallback_only, route.priority) for route in model.routes)
    routes = [route for route in model.routes if (route.target.fallback_only, route.priority) == best]
    if len(routes) <= _LARGE or len({(route.endpoint.spec.weight, route.endpoint.spec.region) for route in routes}) > 1:
        return None
    by_cache: dict[int, list[Route]] = {}
    for route in routes:
        by_cache.setdefault(route.cache, []).append(route)
    return LargePool(routes, by_cache)
