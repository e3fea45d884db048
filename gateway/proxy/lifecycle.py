"""One request, from admission to settlement. Whatever it takes is given back in `_settle`, on every exit."""

import asyncio
import random
from collections.abc import Awaitable, Sequence
from time import perf_counter

from aiohttp import web

from gateway.affinity import keys as affinity_keys
from gateway.affinity.warmth import Match, interpret
from gateway.catalog.snapshot import Caller, Model, Route, Snapshot
from gateway.errors import GatewayError
from gateway.proxy import dispatch, penalties, verdicts
from gateway.proxy.attempt import Attempt, Ending
from gateway.proxy.bursts import Lead, new_keys
from gateway.proxy.downstream import Downstream
from gateway.proxy.services import Services
from gateway.scheduling import profiles
from gateway.scheduling.contracts import Candidate, Request
from gateway.scheduling.eligibility import eligible, lists
from gateway.state import periods
from gateway.state.contract import Charge, Hold, Offer, Probe, Recording, Refused, UsageKey
from gateway.telemetry.outcome import Failover, Outcome
from gateway.tenancy import limits
from gateway.tenancy.charges import counters_for
from providers.exchange import Call, Exchange
from providers.failures import Failure, Kind

_MIN_PREFILL_SECONDS = 0.1
_MAX_FOLLOWS = 2
_LISTING_MAX_AGE = 1.0  # for a model that nobody lists: it may have been loaded just now


class Job:
    def __init__(
        self,
        services: Services,
        snapshot: Snapshot,
        caller: Caller,
        model: Model,
        asked: str,
        call: Call,
        downstream: Downstream,
        outcome: Outcome,
    ) -> None:
        self._services, self._snapshot, self._downstream, self._outcome = services, snapshot, downstream, outcome
        self._fleet, self._tenants, self._tenant = services.state.fleet, services.state.tenants, caller.tenant.id
        self._keys = keys = affinity_keys.derive(call, caller.tenant.seed, asked if model.pattern else model.name)
        self._uses_index = model.spec.mode == "cache_affinity"
        seed = (self._uses_index and keys.identity) or random.getrandbits(64)
        routing = snapshot.spec.routing
        self._request = Request(
            outcome.id, call, caller, model, asked, keys.tokens, 0, {}, seed, routing, services.facts
        )
        self._rate_tokens = keys.tokens  # what counts against tokens-a-minute limits until the real number is known
        self._hold: Hold | None = None
        self._lead: Lead | None = None
        self._recorded: Route | None = None
        self._booked: tuple[Candidate, Offer, bool] | None = None
        self._attempt: Attempt | None = None  # the one to charge for
        self._prefill_timer: asyncio.TimerHandle | None = None
        self._settled = False

    async def run(self) -> web.StreamResponse:
        try:
            try:
                ending = await self._serve()
            except GatewayError:
                await self._settle_before_reply()
                raise
            self._outcome.status = 200
            await self._settle_before_reply()
            if self._downstream.begun:
                return await self._downstream.end(ending.data)
            return self._downstream.whole(200, ending.data, ending.content_type)
        finally:
            self._settle()

    async def _serve(self) -> Ending:
        request = self._request
        if request.model.spec.listed_only and not self._is_listed():
            await self._services.listings.refresh([request.model], _LISTING_MAX_AGE)
        routes = eligible(request, self._snapshot)
        await self._admit(routes)
        ranking = profiles.for_mode(request.model.spec.mode, request.routing).rank(request, routes)
        if not ranking:
            raise GatewayError("no_endpoints", "Every endpoint of this model is disabled or draining.")

        failed: list[verdicts.Failed] = []
        while ranking and len(failed) < request.model.spec.max_attempts:
            booked = await dispatch.book(self._fleet, request, ranking, self._rate_tokens)
            if isinstance(booked, Refused):
                raise verdicts.exhausted(failed, booked, untried=False)
            attempt = self._dispatch(booked)
            result = await attempt.run(self._services.client, request.id)
            if isinstance(result, Ending):
                return result
            failed.append(self._penalize(attempt, booked[1], result))
            if attempt.started:
                raise verdicts.interrupted(attempt.route, result)
            self._attempt = None
            if result.kind is Kind.REQUEST:
                break
            ranking.remove(booked[0])
        raise verdicts.exhausted(failed, None, untried=bool(ranking))

    def _is_listed(self) -> bool:
        request = self._request
        known = ((route, request.facts.get(route.endpoint.id)) for route in request.model.routes)
        return any(facts and lists(facts.models or frozenset(), r.upstream_model(request.asked)) for r, facts in known)

    async def _admit(self, routes: Sequence[Route]) -> None:
        request, keys, bursts = self._request, self._keys, self._services.bursts
        output, is_named = limits.output_allowance(request.call, self._snapshot.spec.holds)
        self._rate_tokens += output if is_named else 0
        if meters := request.caller.meters:
            prices = {self._snapshot.price(route, request.asked) for route in routes} if request.caller.budgeted else ()
            cost = limits.worst_cost(filter(None, prices), keys.tokens, output)
            self._hold = Hold(request.id, meters, self._rate_tokens, cost)
            limits.check_fits(self._hold)
        has_keys = self._uses_index and (keys.tag or keys.lookup)
        probe = Probe(keys.tag, keys.lookup, request.routing.shared_after) if has_keys else None
        looked_up_at = bursts.clock
        admission = await self._tenants.admit(self._tenant, self._hold, probe)
        if self._hold:
            self._downstream.headers |= limits.rate_headers(meters, admission.readings)
            if admission.denial:
                raise limits.refusal(self._hold, admission.denial)
        if probe:
            warmth = interpret(keys, await self._follow_burst(probe, admission.match, looked_up_at))
            request.caches, request.shared_tokens = warmth.caches, warmth.shared_tokens

    async def _follow_burst(self, probe: Probe, match: Match, looked_up_at: int) -> Match:
        bursts = self._services.bursts
        new = new_keys(self._keys, match)
        for _ in range(_MAX_FOLLOWS):
            if not (leader := bursts.leader(new, looked_up_at)):
                break
            await leader.wait()
            looked_up_at = bursts.clock
            match = (await self._tenants.admit(self._tenant, None, probe)).match
            new = new_keys(self._keys, match)
        self._lead = bursts.lead(new)
        return match

    def _dispatch(self, booked: tuple[Candidate, Offer, bool]) -> Attempt:
        request, outcome = self._request, self._outcome
        candidate, offer, _ = booked
        route = candidate.route
        self._set_booking(booked)
        if self._lead:
            self._record(route)
            self._stop_leading()
        exchange = Exchange(request.call, route.endpoint.site, route.upstream_model(request.asked), route.params)
        outcome.endpoint, outcome.affinity, outcome.attempts = offer.endpoint, candidate.known_by, outcome.attempts + 1
        headers = self._downstream.headers
        headers["x-warmgate-endpoint"] = route.endpoint.header
        headers["x-warmgate-attempts"] = str(outcome.attempts)
        headers["x-warmgate-affinity"] = candidate.known_by
        if not request.call.streamed:  # it has no first output to tell when prefill ends
            seconds = max(_MIN_PREFILL_SECONDS, offer.prefill_tokens / request.routing.prefill_rate)
            self._prefill_timer = asyncio.get_running_loop().call_later(seconds, self._fleet.prefill_done, request.id)
        self._attempt = Attempt(request.call, exchange, route, self._downstream, self._on_output)
        return self._attempt

    def _set_booking(self, booked: tuple[Candidate, Offer, bool] | None) -> None:
        if self._prefill_timer:
            self._prefill_timer.cancel()
        for booking, change in ((self._booked, -1), (booked, 1)):
            if booking:
                self._services.metrics.bookings(booking[1].endpoint).inc(change)
        self._booked = booked

    def _record(self, route: Route) -> None:
        keys, earlier = self._keys, self._recorded
        ttl = max(route.endpoint.cache_ttl, keys.cache_ttl)
        replaced = earlier.cache if earlier and earlier.cache != route.cache else None
        self._tenants.record(self._tenant, Recording(route.cache, ttl, keys.tag, keys.tokens, keys.record, replaced))
        self._recorded = route

    def _stop_leading(self) -> None:
        if self._lead:
            self._services.bursts.dispatched(self._lead)
            self._lead = None

    def _on_output(self) -> None:
        assert self._booked and self._attempt
        request, (candidate, offer, suspect) = self._request, self._booked
        if not self._attempt.complete:
            self._fleet.prefill_done(request.id)
            self._outcome.ttft = perf_counter() - self._outcome.started
            request.call.raw, request.call.body, request.call.form = b"", {}, None  # a stream may last an hour
        # A failover is recorded only now: had it failed too, the first endpoint would still be the best guess.
        if self._recorded and self._recorded is not candidate.route:
            self._record(candidate.route)
        if suspect:
            self._fleet.recover(offer)
        for cooldown in penalties.for_rate_headers(self._attempt.reply_headers, offer, request.routing.warm_reserve):
            self._fleet.cool(cooldown)

    def _penalize(self, attempt: Attempt, offer: Offer, failure: Failure) -> verdicts.Failed:
        if failure.kind is not Kind.REQUEST:
            self._outcome.failures.append(Failover(offer.endpoint, failure.kind.value, failure.reason))
        elif self._booked and self._booked[2]:
            self._fleet.recover(offer)  # it answered, so the probe has done its job
        if cooldown := penalties.for_failure(failure, offer):
            self._fleet.cool(cooldown)
        return verdicts.Failed(attempt.route, failure, cooldown.seconds if cooldown else 0)

    async def _settle_before_reply(self) -> None:
        for release in self._settle():
            await asyncio.shield(release)

    def _settle(self) -> list[Awaitable[object]]:
        """Return the releases that must be in Redis before the reply ends, or the caller's next request races them."""
        if self._settled:
            return []
        self._settled = True
        self._stop_leading()
        charge = self._charge()
        offer = self._booked[1] if self._booked else None
        self._set_booking(None)
        used = charge.counters.input_tokens + charge.counters.output_tokens if charge else 0
        freed = self._fleet.free(self._request.id, used)
        written = self._tenants.settle(self._tenant, self._hold, charge)
        releases: list[Awaitable[object]] = []
        if offer and (offer.max_concurrency or (offer.limits and offer.limits.concurrency)):
            releases.append(freed)
        if self._hold and any(meter.concurrency for meter in self._hold.meters):
            releases.append(written)
        return releases

    def _charge(self) -> Charge | None:
        attempt, request, outcome = self._attempt, self._request, self._outcome
        if not (attempt and attempt.progress.connected):
            return None
        outcome.usage, outcome.estimated = attempt.used(request.tokens)
        counters = counters_for(outcome.usage, self._snapshot.price(attempt.route, request.asked), outcome.estimated)
        outcome.cost = counters.cost
        model = request.asked if request.model.pattern else request.model.name
        return Charge(UsageKey(periods.today(), request.caller.key_id, model, attempt.route.endpoint.id), counters)
