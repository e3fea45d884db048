"""The routes that a request may take, and the order in which to try them."""

from gateway.catalog.snapshot import Caller, Model, Route, Snapshot
from gateway.endpoints.model_lists import needing_lists
from gateway.engine.context import Booking, ProxiedRequest
from gateway.engine.placement import ownership, subsets
from gateway.engine.placement.cache_lookup import CacheLookup
from gateway.engine.services import Services
from gateway.errors import GatewayError
from gateway.scheduling import eligibility
from gateway.scheduling.contracts import Candidate
from providers.client_request import state_refs

_MODEL_LIST_MAX_AGE = 1.0  # for a model that nobody lists: it may have been loaded just now


class Ranker:
    """Fills in a request's `routes`, `ranking` and `untried`. It takes nothing that must be given back."""

    def __init__(self, services: Services, request: ProxiedRequest) -> None:
        self.request, self.cache = request, CacheLookup(services, request)
        self.services = services
        self._overflowed: list[Route] = []

    async def find_routes(self) -> None:
        await self.find_allowed_routes()
        await self.keep_capable_routes()

    async def find_allowed_routes(self) -> None:
        request = self.request
        if request.model.spec.listed_only and not eligibility.is_listed(request):
            await self.services.model_lists.refresh(needing_lists([request.model]), _MODEL_LIST_MAX_AGE)
        routes = eligibility.eligible(request, request.snapshot)
        if request.pin:
            routes = eligibility.pinned(routes, request.pin)
        if request.arrival.subset is not None or request.arrival.forwarder:
            routes = subsets.narrowed(request, routes)
        if refs := state_refs(request.call):
            request.constraints = await ownership.find(self.services.state.tenants, request, routes, refs)
            routes, request.issuers = request.constraints.routes, request.constraints.issuers
        request.routes = routes

    async def keep_capable_routes(self) -> None:
        request = self.request
        if request.call.format not in request.model.plain_formats:
            request.routes = await request.arrival.share.run(eligibility.capable, request, request.routes)
        else:
            request.routes = eligibility.with_room(request, request.routes)

    def rank(self, *, whole: bool = False) -> None:
        """Unless `whole`, a large pool is ranked from a sample, and the booking looks further if it must."""
        request, plan = self.request, self.request.plan
        pool = None if whole else plan.large_pool
        sample = pool.sample(request, request.routes) if pool else None
        ranking = plan.rank(request, sample) if sample else []
        request.is_sampled = bool(ranking)
        self._set_ranking(ranking or plan.rank(request, request.routes))
        if not request.ranking:
            spec = request.model.spec
            why = "disabled, draining or filtered out" if spec.profiles or spec.handler else "disabled or draining"
            raise GatewayError("no_endpoints", f"Every endpoint that could serve this request is {why}.")

    async def rank_again(self) -> None:
        """After a wait, in which the caches may have changed."""
        await self.cache.look_up()
        self.rank()

    async def adopt(self, snapshot: Snapshot, caller: Caller, model: Model) -> None:
        """After a wait, in which the catalog has changed."""
        self.request.adopt(snapshot, caller, model)
        await self.find_routes()

    def take(self, booking: Booking) -> None:
        """One of the untried candidates has been booked."""
        request = self.request
        request.untried.remove(booking.candidate)
        request.tried.append(booking.candidate)
        request.cooling += booking.cooling
        if request.is_sampled and not request.untried:
            self.rank(whole=True)
        self._record(booking)

    def overflowed(self, route: Route) -> None:
        """The prompt did not fit there, so only what may have more room is left to try."""
        self._overflowed.append(route)
        if self.request.is_sampled:
            self.rank(whole=True)
        self._keep_larger()

    def _keep_larger(self) -> None:
        request = self.request
        for small in self._overflowed:
            request.untried = [c for c in request.untried if eligibility.may_have_more_room(request, c.route, small)]

    def _record(self, booking: Booking) -> None:
        self.cache.booked(booking.candidate.route)

    def _set_ranking(self, ranking: list[Candidate]) -> None:
        request = self.request
        request.ranking, request.untried = ranking, ranking.copy()
        if request.tried:
            tried = {(one.route.account.id, one.route.model) for one in request.tried}
            request.untried = [one for one in ranking if (one.route.account.id, one.route.model) not in tried]
        self._keep_larger()
