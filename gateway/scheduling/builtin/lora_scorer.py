"""Whether a server has the request's LoRA adapter, which is the model that the upstream is asked for."""

from collections.abc import Sequence

from gateway.scheduling.contracts import Candidate, EndpointMetrics, Request, Scorer, metrics_of, or_average

LOADED, HAS_ROOM, LOADING, FULL = 1.0, 0.8, 0.6, 0.0


class Lora(Scorer):
    kind = "affinity"

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        known = zip(candidates, metrics_of(request, candidates), strict=True)
        return or_average([_standing(c.route.upstream_model(request.asked), metrics) for c, metrics in known])


def _standing(adapter: str, metrics: EndpointMetrics | None) -> float | None:
    if not (metrics and metrics.max_loras):
        return None
    if adapter in metrics.loras_loaded:
        return LOADED
    if len(metrics.loras_loaded | metrics.loras_loading) < metrics.max_loras:
        return HAS_ROOM
    return LOADING if adapter in metrics.loras_loading else FULL
