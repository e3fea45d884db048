"""Which of a model's routes a request may use at all. No profile can widen this, and it needs no shared state."""

from collections.abc import Sequence

from gateway.catalog.snapshot import Route, Snapshot
from gateway.errors import GatewayError
from gateway.scheduling.contracts import Request


def eligible(request: Request, snapshot: Snapshot) -> Sequence[Route]:
    routes: Sequence[Route] = request.model.routes
    spec, allowed = request.model.spec, request.caller.tenant.providers
    if not allowed.everything and not (routes := [r for r in routes if r.endpoint.provider.name in allowed]):
        raise not_allowed(request.asked)
    if spec.listed_only and not (routes := _listed(request, routes)):
        raise not_found(request.asked)
    if request.call.format == "embeddings" and not spec.mix_embedding_models:
        # Vectors of different models cannot be compared, and a failover would mix them without a sign.
        first = next((route for route in routes if not route.target.fallback_only), routes[0])
        routes = [route for route in routes if (route.model or request.asked) == (first.model or request.asked)]
    if request.caller.budgeted and not (routes := [r for r in routes if snapshot.price(r, request.asked)]):
        message = f"The model '{request.asked}' has no price in this gateway, so cannot be used under a budget."
        raise GatewayError("model_not_allowed", message, param="model")
    return routes


def _listed(request: Request, routes: Sequence[Route]) -> list[Route]:
    """The endpoints that list the model or, if none does, those whose list is not known."""
    listing, unknown = [], []
    for route in routes:
        facts = request.facts.get(route.endpoint.id)
        if facts is None or facts.models is None:
            unknown.append(route)
        elif lists(facts.models, route.upstream_model(request.asked)):
            listing.append(route)
    return listing or unknown


def lists(models: frozenset[str], name: str) -> bool:
    return name in models or f"{name}:latest" in models  # Ollama lists a tag that callers leave out


def not_found(asked: str) -> GatewayError:
    message = f"The model '{asked}' does not exist. GET /v1/models lists those that do."
    return GatewayError("model_not_found", message, param="model")


def not_allowed(asked: str) -> GatewayError:
    return GatewayError("model_not_allowed", f"This key may not use the model '{asked}'.", param="model")
