"""A catalog in words, with no secret in them."""

from collections.abc import Iterator

from gateway.catalog.patterns import Patterns, is_pattern
from gateway.catalog.snapshot import Endpoint, Model, Snapshot, Tenant


def summarize(snapshot: Snapshot) -> str:
    models = list(dict.fromkeys([*snapshot.models.values(), *snapshot.patterns]))
    lines = ["Endpoints", *(f"  {_endpoint(endpoint)}" for endpoint in snapshot.endpoints.values()), "Models"]
    lines += (f"  {line}" for model in models for line in _model(model))
    lines += ["Tenants", *(f"  {line}" for tenant in snapshot.tenants.values() for line in _tenant(tenant, snapshot))]
    if not snapshot.tenants:
        lines.append("  none: on loopback, any caller is served")
    return "\n".join([*lines, "The catalog is valid."])


def public_url(endpoint: Endpoint) -> str:
    url = endpoint.site.url("chat/completions", "MODEL")
    for account in endpoint.accounts:
        url = endpoint.site.redact(url, account.api_key)
    return url


def _endpoint(endpoint: Endpoint) -> str:
    keys = sum(account.api_key is not None for account in endpoint.accounts)
    return f"{endpoint.id}  {public_url(endpoint)}  ({endpoint.provider.type}, {_count(keys, 'key')})"


def _model(model: Model) -> Iterator[str]:
    aliases = f", also {', '.join(model.spec.aliases)}" if model.spec.aliases else ""
    yield f"{model.name}{aliases}  ({model.spec.mode})"
    for target in model.spec.targets:
        note = "  (fallback only)" if target.fallback_only else ""
        yield f"  {target.provider}: {target.model or model.name}{note}"


def _tenant(tenant: Tenant, snapshot: Snapshot) -> Iterator[str]:
    yield f"{tenant.name}  ({_count(len(tenant.spec.keys), 'key')}; models: {', '.join(tenant.spec.models) or 'none'})"
    # Not errors, since the admin API may supply what the file lacks.
    for name in tenant.spec.models:
        if not (is_pattern(name) or snapshot.model(name)):
            yield f"  warning: no model is named '{name}'"
    for name in tenant.spec.providers:
        if name != "*" and not any(provider.name in Patterns([name]) for provider in snapshot.spec.providers):
            yield f"  warning: no provider is named '{name}'"


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
