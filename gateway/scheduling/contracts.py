"""What filters, scorers and pickers see and return."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from gateway.affinity.warmth import Warm
from gateway.catalog.schema import Routing
from gateway.catalog.snapshot import Caller, Model, Route
from providers.exchange import Call


class EndpointFacts(Protocol):
    """What a replica has learned of an endpoint."""

    @property
    def models(self) -> frozenset[str] | None:
        """The models that it lists, or None if it has not said."""


@dataclass(slots=True)
class Request:
    id: str
    call: Call
    caller: Caller
    model: Model
    asked: str  # the model's name as the caller gave it
    tokens: int  # an estimate of the prompt's length
    shared_tokens: int  # how much of that is a widely shared opening
    caches: Mapping[int, Warm]  # by Route.cache
    seed: int  # for ties: a conversation's identity, or random
    routing: Routing
    facts: Mapping[str, EndpointFacts]  # by endpoint id
    output_tokens: int = 0  # the limit that it names, capped; 0 if it names none
    urgency: int = 0  # higher goes first in a queue
    issuers: Container[Route] | None = None  # the routes that can read the state or signatures in it, if it has any


@dataclass(slots=True, eq=False)
class Candidate:
    """A route with its standing for one request. The booking goes to the cheapest with room in the best tier."""

    route: Route
    cached_tokens: int = 0
    known_by: str = "none"
    holder: bool = False
    # The tier is (demotion, priority), lower first. Only `priority` is ever lifted by affinity.
    demotion: int = 0
    priority: tuple[float, ...] = ()
    format_distance: int = 0  # 0 if it speaks the client's format
    cost: float = 0.0  # in tokens
    load_coefficient: float = 0.0  # what one token of live load adds to the cost
    tier: int = 0  # set by the picker, counting from 0
    rank: int = 0
    promoted_by: tuple[str, ...] = ()
    demoted_by: tuple[str, ...] = ()

    def demote(self, amount: int, reason: str) -> None:
        self.demotion += amount
        self.demoted_by += (reason,)


class Filter(Protocol):
    """Drops candidates, or moves them between tiers."""

    def filter(self, request: Request, candidates: list[Candidate]) -> list[Candidate]: ...


class Scorer:
    """Scores candidates from 0 (worst) to 1. A score of 0 costs `weight x stake` tokens."""

    kind: ClassVar[Literal["affinity", "distribution", "balance"]]
    # A live scorer's shortfall multiplies the endpoint's booked load, which is known only as the booking is made.
    live: ClassVar[bool] = False

    def stake(self, request: Request) -> float:
        return 1.0

    def score(self, request: Request, candidates: Sequence[Candidate]) -> Sequence[float]:
        raise NotImplementedError


class Picker(Protocol):
    """Puts candidates in order, best first. Among equal costs, the booking follows this order."""

    def pick(self, request: Request, candidates: list[Candidate]) -> list[Candidate]: ...
