"""An endpoint with `discover` stands for one endpoint at each address of a DNS name."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from gateway.catalog import schema

Addresses = Mapping[str, tuple[str, ...]]  # by DNS name


def names_to_resolve(providers: Iterable[schema.Provider]) -> frozenset[str]:
    return frozenset(e.discover.dns for provider in providers for e in provider.endpoints if e.discover)


def declared_url(endpoint: schema.Endpoint) -> str | None:
    """Until its name has first been resolved, such an endpoint is reached by that name."""
    found = endpoint.discover
    return _moved(endpoint.url, f"{found.dns}:{found.port}") if found else endpoint.url


def expanded(provider: schema.Provider, addresses: Addresses) -> schema.Provider:
    if not any(endpoint.discover for endpoint in provider.endpoints):
        return provider
    written = {endpoint.name for endpoint in provider.endpoints if not endpoint.discover}
    endpoints: dict[str, schema.Endpoint] = {}
    for endpoint in provider.endpoints:
        if not (endpoint.discover and (found := addresses.get(endpoint.discover.dns))):
            endpoints[endpoint.name] = endpoint
            continue
        for address in found:
            name = f"[{address}]:{endpoint.discover.port}" if ":" in address else f"{address}:{endpoint.discover.port}"
            if name not in written:
                fields = {"name": name, "url": _moved(endpoint.url, name), "discover": None}
                endpoints.setdefault(name, endpoint.model_copy(update=fields))
    return provider.model_copy(update={"endpoints": list(endpoints.values())})


def _moved(url: str | None, place: str) -> str:
    """`url`, with another host and port."""
    parts = urlsplit(url or "http://")
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}{place}").geturl()
