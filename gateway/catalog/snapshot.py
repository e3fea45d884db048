"""The compiled catalog. A request reads one snapshot from start to end, and nothing changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gateway.catalog import schema
from gateway.catalog.patterns import Patterns, Rewrite, specificity
from gateway.catalog.prices import Price, PriceList, listed_price
from gateway.catalog.tenant_schema import member_id
from providers.adaptation import TargetSettings, UpstreamModel
from providers.credentials import Signer
from providers.formats.common.cache_markers import TTL_SECONDS
from providers.formats.common.fields import Params
from providers.formats.registry import STORED_STATE, nearest
from providers.upstreams.base import ProviderAdapter


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    """One key of one endpoint, or the endpoint's keyless self."""

    id: str  # holds a short hash of the key, so a new key starts with no cooldown
    scope: str  # accounts with one scope share a cache and stored state
    priority: int
    global_priority: int | Mapping[str, int] | None
    limits: schema.Limits | None
    api_key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    def is_named_by(self, owner: str) -> bool:
        """`owner` is a scope and an id. The scope outlasts a change of key, and the id a change of scope."""
        scope, _, account = owner.partition("\n")
        return self.scope == scope or self.id == account


@dataclass(frozen=True, slots=True, eq=False)
class Endpoint:
    id: str  # provider/endpoint
    header: str  # the id, fit for a reply header
    provider: schema.Provider = field(repr=False)
    spec: schema.Endpoint = field(repr=False)
    adapter: ProviderAdapter
    signer: Signer | None
    formats: tuple[str, ...] | None  # as declared
    derives_cache_key: bool
    sticky: bool
    cache_ttl: float
    accounts: tuple[Account, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """One way to serve a model: target x endpoint x key."""

    endpoint: Endpoint
    account: Account
    target: schema.Target
    model: str | None  # the target's model; None when a pattern passes the caller's name through
    settings: TargetSettings
    price: Price | None  # None also when it depends on the name asked for
    priority: tuple[int, int, int]
    cache: int  # how the index names this route's prompt cache
    salt: int  # for rendezvous hashing
    rewrite: Rewrite | None = None  # of the name that a pattern passes through
    _upstream: UpstreamModel | None = field(default=None, init=False, repr=False)  # unless the name is the caller's

    def __post_init__(self) -> None:
        if self.model:
            object.__setattr__(self, "_upstream", self.upstream(""))

    def target_model(self, asked: str) -> str:
        return self.model or (self.rewrite.apply(asked) if self.rewrite else asked)

    def upstream_model(self, asked: str) -> str:
        name = self.target_model(asked)
        return self.endpoint.spec.model_map.get(name, name)

    def cache_ttl(self, asked_for: float) -> float:
        """For how many seconds its cache is taken to keep a prompt whose markers ask for this long."""
        if ttl := self.target.cache_marker_ttl:
            asked_for = TTL_SECONDS[ttl]
        return max(self.endpoint.cache_ttl, asked_for)

    def upstream(self, asked: str) -> UpstreamModel:
        if self._upstream:
            return self._upstream
        return self.settings.model(self.endpoint.adapter, self.upstream_model(asked), self.target_model(asked))

    @property
    def params(self) -> Params | None:
        return self.settings.params

    def wire(self, client_format: str, asked: str) -> tuple[str, int] | None:
        """The usual format to speak upstream, and its distance from the client's: 0 if nothing is converted."""
        return nearest(client_format, self.upstream(asked).formats)

    def forwards(self, client_format: str, asked: str, place: str) -> bool:
        """Whether a field that only the client's own format has would reach the upstream."""
        is_native = self.wire(client_format, asked) == (client_format, 0)
        return is_native and not (self.params and self.params.drops(place))

    @property
    def stores(self) -> bool:
        """Whether it keeps responses and conversations for its callers."""
        name = STORED_STATE.format.name
        return self.endpoint.adapter.stores_responses and self.wire(name, "") == (name, 0)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Model:
    name: str
    pattern: Patterns | None
    spec: schema.Model
    routes: tuple[Route, ...]  # in the file's order
    least_weight: float
    prices: tuple[Price, ...]  # each that its routes have; none if some route has no price of its own
    plain_formats: frozenset[str]  # client formats that every route speaks, and adapts alike if it must
    has_own_servers: bool  # some route is not to a hosted service


class Budget(Struct, frozen=True):
    period: schema.Period
    limit: int  # nano-dollars
    enforce: bool
    carried: tuple[int, str] | None = None  # spent elsewhere, and on which day


class Meter(Struct, frozen=True):
    """The limits of a tenant (named TENANT_METER), a member (MEMBER_METER and an id) or a key (its id). 0 is none."""

    name: str
    rpm: int = 0
    tpm: int = 0
    concurrency: int = 0
    budgets: tuple[Budget, ...] = ()


TENANT_METER = "tenant"
MEMBER_METER = "member:"


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    id: str  # what their spend and usage are kept under, within their tenant's
    name: str
    spec: schema.Member
    models: Patterns
    meter: Meter


@dataclass(frozen=True, slots=True, eq=False)
class Tenant:
    id: str
    name: str
    spec: schema.Tenant
    models: Patterns
    providers: Patterns
    assets: Patterns
    seed: int  # of its affinity hashes
    members: Mapping[str, Member] = field(default_factory=dict)  # by id
    aliases: Mapping[str, Member] = field(default_factory=dict)  # by the id that each alias would have

    def member_named(self, name: str) -> Member | None:
        """By name or alias, whatever its case. The member may be disabled."""
        return self.members.get(member_id(name)) or self.aliases.get(member_id(name))


@dataclass(frozen=True, slots=True, eq=False)
class Caller:
    """A tenant, as reached through one key."""

    tenant: Tenant
    key_id: str
    expires_at: float | None
    allow_lists: tuple[Patterns, ...]  # the tenant's, the member's and the key's models, unless they allow all
    meters: tuple[Meter, ...]  # only those that limit something
    budgeted: bool
    member: Member | None = None
    member_id: str = ""

    @property
    def restricted(self) -> bool:
        """Whether it matters which model runs, and what that costs."""
        return self.budgeted or bool(self.allow_lists)

    def may_use(self, model: Model, asked: str) -> bool:
        if not self.allow_lists:
            return True
        names = (asked,) if model.pattern else (asked, model.name)
        return all(any(name in allowed for name in names) for allowed in self.allow_lists)


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    spec: schema.Catalog
    endpoints: Mapping[str, Endpoint]
    models: Mapping[str, Model]  # by exact name and by alias
    patterns: tuple[Model, ...]  # the most specific first
    tenants: Mapping[str, Tenant]  # by name
    callers: Mapping[str, Caller]  # by the SHA-256 of the key
    anonymous: Caller
    price_list: PriceList
    withheld: tuple[str, ...] = ()  # the names and aliases of models that have guards, and could not be loaded

    @property
    def has_lone_tenant(self) -> bool:
        """Or none. Then nothing need be shared between tenants."""
        return len(self.tenants) < 2

    def model(self, asked: str) -> Model | None:
        return self.models.get(asked) or next(
            (model for model in self.patterns if model.pattern and asked in model.pattern), None
        )

    def withholds(self, asked: str) -> bool:
        """Whether a model that could not be loaded would have served this name. A pattern must not, unguarded."""
        if asked in self.models:
            return False
        served = specificity(model.name) if (model := self.model(asked)) else 0
        return asked in Patterns(name for name in self.withheld if specificity(name) >= served)

    def price(self, route: Route, asked: str) -> Price | None:
        if route.price or route.model:
            return route.price
        return self.listed_price(route, route.target_model(asked))

    def listed_price(self, route: Route, model: str) -> Price | None:
        """Of any model on the route's endpoint, from `prices_file` or the table."""
        endpoint = route.endpoint
        upstream_model = endpoint.spec.model_map.get(model, model)
        return listed_price(self.price_list, endpoint.provider.type, endpoint.adapter, model, upstream_model)
