"""Two example plugins. Install them beside the gateway, with `pip install ./examples/spot-plugin`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from gateway.plugins import Endpoint, Hook, Request, Scorer


@dataclass
class Spot(Scorer):
    """Spot instances are cheap but may vanish: urgent requests avoid them, and the rest prefer them."""

    label: str = "spot"  # endpoints that have this label set to true are spot instances
    urgent_from: int = 0

    def score(self, request: Request, endpoints: Sequence[Endpoint]) -> Sequence[float]:
        can_wait = request.urgency < self.urgent_from
        return [float((endpoint.labels.get(self.label) == "true") == can_wait) for endpoint in endpoints]


@dataclass
class TenantHeader(Hook):
    """Tells the upstream whose request this is, for its own accounts."""

    name: str = "x-tenant"

    def before_request(self, request: Request, endpoint: Endpoint) -> Mapping[str, str]:
        return {self.name: quote(request.tenant)}
