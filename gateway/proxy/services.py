"""What every request's life needs of the process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gateway.affinity.correction import Corrector
from gateway.affinity.popularity import Popularity
from gateway.affinity.silence import Silence
from gateway.fleet.client import UpstreamClient
from gateway.fleet.facts import Facts
from gateway.fleet.listings import Listings
from gateway.fleet.pace import Paces
from gateway.proxy.bursts import Bursts
from gateway.scheduling.contracts import Replica
from gateway.state.contract import State
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.outcome import Outcome

if TYPE_CHECKING:
    from gateway.proxy.placement import Placement
    from gateway.proxy.queueing import Queues


@dataclass(frozen=True, slots=True)
class Services:
    state: State
    client: UpstreamClient
    facts: dict[str, Facts]
    listings: Listings
    metrics: Metrics
    queues: "Queues"
    corrector: Corrector
    paces: Paces
    replica: Replica = field(default_factory=Replica)
    bursts: Bursts = field(default_factory=Bursts)
    popularity: Popularity = field(default_factory=Popularity)
    silence: Silence = field(default_factory=Silence)
    doubts: dict[str, int] = field(default_factory=dict)  # by endpoint: failures in a row that cooled nothing
    # Called as each request is settled. They must be quick, and not raise.
    observers: list[Callable[["Placement", Outcome], None]] = field(default_factory=list)
