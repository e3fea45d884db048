"""A request as the engine knows it, and the record of its end."""

import random
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from msgspec import Struct, field

from gateway.affinity.cache_match import Match
from gateway.affinity.checkpoints import Resumption
from gateway.affinity.keys import AffinityKeys, derive
from gateway.catalog.snapshot import Caller, Model, Route, Snapshot
from gateway.engine.fair_share import UNSHARED, Share
from gateway.scheduling.contracts import Candidate, EndpointFacts, Replica, Request
from gateway.scheduling.plans import Plan, plan_for
from gateway.state.contract import Cooldown, Counters, Offer
from gateway.tenancy.attribution import TAGS_HEADER, end_user, tags_of
from gateway.tenancy.limits import output_allowance
from gateway.tenancy.urgency import urgency_of
from gateway.transport import JSON, Forwarder, new_request_id
from providers.client_request import ClientRequest
from providers.formats.common.state_refs import StateKind, StateRef
from providers.models.price import NANO
from providers.upstreams.base import SelfHosted
from providers.usage import Usage

ABANDONED = 499  # as nginx has it: the client left
_URGENCY_HEADER = "x-warmgate-urgency"


class Trace(Protocol):
    def attempt(self, request: "ProxiedRequest", route: Route) -> dict[str, str]:
        """Begin an attempt's span, and return the headers that make the upstream's spans its children."""

    def end(self, outcome: "Outcome") -> None: ...


class Arrival(Struct):
    """What a front end learns as it reads a request: enough to report one that is refused half-way."""

    id: str
    started: float = field(default_factory=perf_counter)
    format: str = ""
    tenant: str = ""
    key: str = ""
    member: str = ""
    model: str = ""  # the catalog's name for it, never a caller's own text
    streamed: bool = False
    trace: Trace | None = None
    share: Share = UNSHARED  # of this process's memory and CPU
    subset: frozenset[str] | None = None  # the only endpoints that it may use, by id or as ip:port
    forwarder: Forwarder | None = None  # what is to send it upstream, if the gateway is not

    @classmethod
    def now(cls, prefix: str) -> "Arrival":
        return cls(new_request_id(prefix))


class Failover(NamedTuple):
    endpoint: str
    kind: str
    reason: str


class PrefillFailover(Failover):
    """A prefill worker's, within an attempt that may yet succeed."""


class StateConstraints(Struct, frozen=True):
    """What the stored state that a request refers to means for where it may go."""

    routes: Sequence[Route]  # those that the request may take
    issuers: frozenset[Route] | None  # those that it should
    strippable: Sequence[tuple[StateRef, str | None]]  # with its owner, if known
    continues_stored: bool  # most of its prompt is upstream, and not in the request

    def foreign_to(self, route: Route) -> frozenset[str]:
        """What this route must not be sent. Unknown encrypted reasoning, or an unknown id, may be another tenant's."""
        return frozenset(
            ref.id
            for ref, owner in self.strippable
            if (not route.account.is_named_by(owner) if owner else ref.kind is not StateKind.SIGNED)
            and (ref.kind is not StateKind.STORED or route.stores)
        )


class Booking(Struct, frozen=True):
    candidate: Candidate
    offer: Offer
    suspect: bool  # it has failed lately
    cooling: Sequence[Candidate] = ()  # better candidates, passed over for a cooldown


class QueueWait(Struct):
    """A request's time in queues, over all of its attempts and legs."""

    seconds: float = 0.0
    depth: int = 0  # when it first joined, itself included; 0 if it never waited
    place: int = 0  # kept, so that a second wait does not begin at the back
    held: float = 0.0  # how many of the seconds it waited only for KV memory
    may_hold: bool = False  # while a booking may be put off for that


class Ending(Struct):
    """What the client has yet to get: a whole reply, or the end of a stream. It is sent after the settlement."""

    data: bytes
    content_type: str = JSON


class ProxiedRequest(Request, kw_only=True):
    """All that is known of one request. The scheduler sees only the fields of its base class."""

    arrival: Arrival
    identify: Callable[[], Caller]  # finds the caller again, in a catalog that changed while it waited
    snapshot: Snapshot
    plan: Plan
    keys: AffinityKeys
    pin: str  # the one endpoint that the caller asks for, if any
    output_allowance: int  # the output tokens to hold for

    # Where it may go, and where it is warm.
    routes: Sequence[Route] = ()
    constraints: StateConstraints | None = None
    match: Match | None = None  # the index's answer, if it was asked
    is_judged: bool = False  # whether the upstream's report will be held against that answer

    # Its ranking, and its way through it.
    ranking: Sequence[Candidate] = ()
    is_sampled: bool = False  # only a sample of a large pool was ranked
    untried: list[Candidate] = field(default_factory=list)
    tried: list[Candidate] = field(default_factory=list)
    cooling: list[Candidate] = field(default_factory=list)  # passed over for a cooldown
    queue: QueueWait = field(default_factory=QueueWait)
    booked_at: float = 0.0  # the latest booking, by time.monotonic
    answered_after: float | None = None  # from then to its first output

    # Its attempts.
    sent: list[tuple[str, float]] = field(default_factory=list)  # each one's endpoint, and seconds from the arrival
    affinity: str = "none"
    failures: list[Failover] = field(default_factory=list)
    deferred_cooldowns: list[Cooldown] = field(
        default_factory=list
    )  # they apply once another endpoint shows that the request was sound
    upstream_id: str = ""
    prefill_endpoint: str = ""  # if another worker read the prompt; the cached count is then that one's
    prefill_predicted: int = 0  # the tokens that it was expected to have cached
    ttft: float | None = None
    is_complete: bool = False  # an upstream gave the whole reply
    left_state: bool = False  # that upstream now holds something for the caller, such as a response or a file

    # Its settlement.
    usage: Usage | None = None
    estimated: bool = False  # whether its token counts are
    charged: Counters | None = None

    @classmethod
    def of(
        cls,
        arrival: Arrival,
        call: ClientRequest,
        asked: str,
        model: Model,
        caller: Caller,
        identify: Callable[[], Caller],
        snapshot: Snapshot,
        facts: Mapping[str, EndpointFacts],
        replica: Replica,
        resumption: Resumption | None = None,
    ) -> "ProxiedRequest":
        """This checks and walks the prompt, so it belongs in `Share.run`."""
        keys = derive(call, caller.tenant.seed, asked if model.pattern else model.name, resumption)
        output, is_named = output_allowance(call, snapshot.spec.holds)
        routing, pin = snapshot.spec.routing, call.headers.get("x-warmgate-pin")
        may_name_user = not call.outline.keys().isdisjoint(call.surface.user_fields)
        is_sticky = model.spec.mode == "cache_affinity" and call.generates
        return cls(
            id=arrival.id,
            call=call,
            caller=caller,
            model=model,
            asked=asked,
            tokens=keys.tokens,
            shared_tokens=0,
            caches={},
            seed=(is_sticky and keys.identity) or random.getrandbits(64),
            routing=routing,
            facts=facts,
            output_tokens=output if is_named else 0,
            urgency=urgency_of(caller, call.headers.get(_URGENCY_HEADER)),
            conversation=keys.identity,
            replica=replica,
            user=end_user(call) if may_name_user and caller.tenant.spec.store_end_users else "",
            tags=tags_of(call.headers) if TAGS_HEADER in call.headers else "",
            arrival=arrival,
            identify=identify,
            snapshot=snapshot,
            plan=plan_for(model, routing),
            keys=keys,
            pin=unquote(pin.strip()) if pin else "",
            output_allowance=output,
        )

    def rewritten(self, call: ClientRequest) -> "ProxiedRequest":
        """The same request with another body, for an interceptor to proceed with."""
        known = self.asked, self.model, self.caller, self.identify, self.snapshot, self.facts, self.replica
        return self.of(self.arrival, call, *known)

    def with_body(self, raw: bytes, body: dict[str, Any]) -> "ProxiedRequest":
        """`rewritten`, on the same route. `body` is `raw` parsed. Raises InvalidRequest."""
        old = self.call
        call = ClientRequest(old.surface, old.route, raw, body, old.streamed, old.headers, old.private_fields)
        call.query = old.query
        call.inspect()
        return self.rewritten(call)

    async def whole_body(self) -> dict[str, Any]:
        """For code on the event loop that reads messages, which may not have been parsed yet."""
        if not self.call.is_whole:
            await self.arrival.share.run(self.call.parse_whole)
        return self.call.body

    def adopt(self, snapshot: Snapshot, caller: Caller, model: Model) -> None:
        """Go on under a catalog that came into force while the request waited."""
        self.snapshot, self.caller, self.model, self.routing = snapshot, caller, model, snapshot.spec.routing
        self.plan = plan_for(model, self.routing)
        self.urgency = urgency_of(caller, self.call.headers.get(_URGENCY_HEADER))
        self.match, self.caches, self.shared_tokens = None, {}, 0

    def release_body(self) -> None:
        """Once no other endpoint can be tried: a stream may last an hour."""
        self.arrival.share.free(self.call.release())
        self.arrival.share.release_body()

    @property
    def continues_stored(self) -> bool:
        """Whether most of its prompt is upstream, and not in the request."""
        return self.constraints is not None and self.constraints.continues_stored


class Decision(Struct, frozen=True):
    """How a request was placed. The fields are those of ProxiedRequest, as it ended."""

    request: Request  # what the scheduler saw
    snapshot: Snapshot
    plan: Plan
    keys: AffinityKeys
    pin: str
    routes: Sequence[Route]
    continues_stored: bool
    match: Match | None
    is_judged: bool
    ranking: Sequence[Candidate]
    is_sampled: bool
    tried: Sequence[Candidate]
    cooling: Sequence[Candidate]
    booked_at: float
    answered_after: float | None


class Outcome(Struct, frozen=True):
    """What became of a request. Each one ends in exactly one of these, which every observer gets.

    An observer must not keep it, since its decision may still refer to the body.
    """

    id: str
    seconds: float  # from arrival to end
    status: int  # what the client was told, or would have been had its stream not begun
    code: str = ""
    format: str = ""
    tenant: str = ""
    key: str = ""
    member: str = ""
    model: str = ""
    streamed: bool = False
    trace: Trace | None = None
    # The rest is known only of a request that was read whole.
    decision: Decision | None = None
    endpoint: str = ""
    upstream_id: str = ""
    prefill_endpoint: str = ""
    prefill_predicted: int = 0
    affinity: str = "none"
    queue_depth: int = 0
    queue_wait: float = 0.0
    held: float = 0.0  # how much of that wait was for KV memory
    attempts: int = 0
    sent: Sequence[tuple[str, float]] = ()
    failures: Sequence[Failover] = ()
    ttft: float | None = None
    usage: Usage | None = None
    estimated: bool = False  # whether its token counts are
    cost: int = 0  # nano-dollars, as is `saved`
    saved: int = 0
    cost_estimated: bool = False
    unpriced: bool = False  # its cost, or a part of it, is unknown
    replay_saved: int | None = None  # if the response cache answered it: what that reply cost when it was made

    @classmethod
    def of(cls, arrival: Arrival, request: ProxiedRequest | None, status: int, code: str) -> "Outcome":
        seconds = perf_counter() - arrival.started
        who = arrival.tenant, arrival.key, arrival.member
        labels = arrival.format, *who, arrival.model, arrival.streamed, arrival.trace
        if request is None:
            return cls(arrival.id, seconds, status, code, *labels)
        charged = request.charged or Counters()
        decision = Decision(
            request,
            request.snapshot,
            request.plan,
            request.keys,
            request.pin,
            request.routes,
            request.continues_stored,
            request.match,
            request.is_judged,
            request.ranking,
            request.is_sampled,
            request.tried,
            request.cooling,
            request.booked_at,
            request.answered_after,
        )
        return cls(
            arrival.id,
            seconds,
            status,
            code,
            *labels,
            decision,
            request.sent[-1][0] if request.sent else "",
            request.upstream_id,
            request.prefill_endpoint,
            request.prefill_predicted,
            request.affinity,
            request.queue.depth,
            request.queue.seconds,
            request.queue.held,
            len(request.sent),
            request.sent,
            request.failures,
            request.ttft,
            request.usage,
            request.estimated,
            charged.cost,
            charged.saved,
            charged.estimated_requests > 0,
            charged.unpriced_requests > 0,
            charged.response_cache_saved if charged.response_cache_hits else None,
        )

    @property
    def cost_usd(self) -> float | None:
        """None if nothing of it could be priced, unless it ran on a self-hosted server, for which nobody bills."""
        if self.unpriced and not self.cost:
            tried = self.decision.tried if self.decision else ()
            return 0.0 if tried and isinstance(tried[-1].route.endpoint.adapter, SelfHosted) else None
        return self.cost / NANO


Observer = Callable[[Outcome], None]  # it must be quick


def failed_attempts(failures: Sequence[Failover]) -> list[Failover]:
    """One for each attempt that was sent, for as far as they failed."""
    return [one for one in failures if not isinstance(one, PrefillFailover)]
