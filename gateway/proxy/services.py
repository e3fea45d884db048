"""What every request's life needs of the process."""

from dataclasses import dataclass, field

from gateway.fleet.client import UpstreamClient
from gateway.fleet.facts import Facts
from gateway.fleet.listings import Listings
from gateway.proxy.bursts import Bursts
from gateway.state.contract import State
from gateway.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Services:
    state: State
    client: UpstreamClient
    facts: dict[str, Facts]
    listings: Listings
    metrics: Metrics
    bursts: Bursts = field(default_factory=Bursts)
