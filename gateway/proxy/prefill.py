"""The prefill leg's side of the fleet: its ranking, its booking, and its entry in the index."""

import time
from dataclasses import replace

from gateway.affinity.warmth import Match, interpret
from gateway.catalog.snapshot import Route
from gateway.proxy import dispatch
from gateway.proxy.dispatch import Booking
from gateway.proxy.placement import Placement
from gateway.proxy.services import Services
from gateway.scheduling.builtin.disaggregated_handler import PREFILL
from gateway.scheduling.contracts import Candidate
from gateway.state.contract import Recording, Refused
from providers.failures import Failure


class PrefillPlacement:
    """Call `book` for each try; and whatever happens, `free`."""

    def __init__(self, services: Services, placement: Placement, decode: Route) -> None:
        plan, request = placement.plan, placement.request
        assert plan.disaggregated
        # A session's entry names one cache, which is the decode worker's. So this leg goes by the prefix alone.
        match = replace(placement.match, tag_cache=None) if placement.match else Match()
        if request.routing.self_correct:
            match = services.corrector.correct(match, time.monotonic())
        request = replace(request, caches=interpret(placement.keys, match).caches)
        self._untried = plan.profiles[PREFILL].rank(
            request, plan.disaggregated.partners(request, decode, placement.routes)
        )
        self._request = replace(request, id=f"{request.id}:prefill")
        self._services, self._placement, self._fleet = services, placement, services.state.fleet
        self._tries_left = request.model.spec.max_attempts
        self._booking: Booking | None = None
        self._recorded: int | None = None
        self.refusal: Refused | None = None

    async def book(self) -> Candidate | None:
        """The next worker to try, if there is one."""
        self.free()
        if not (self._untried and self._tries_left):
            return None
        self._tries_left -= 1
        booking = await dispatch.book(self._fleet, self._request, self._untried)
        if isinstance(booking, Refused):
            self.refusal = booking
            return None
        self._booking = booking
        self._services.metrics.bookings(booking.offer.endpoint).inc()
        self._untried.remove(booking.candidate)
        if self._placement.match is not None:
            self._record(booking.candidate.route)
        return booking.candidate

    def served(self) -> None:
        assert self._booking
        self._services.doubts.pop(self._booking.offer.endpoint, None)
        if self._booking.suspect:
            self._fleet.recover(self._booking.offer)
        self.free(self._request.tokens)

    def failed(self, failure: Failure) -> float:
        assert self._booking
        return self._placement.failed(failure, self._booking)

    def free(self, used_tokens: int = 0) -> None:
        """Also undoes a `book` that was cancelled before its answer came."""
        if self._booking:
            self._services.metrics.bookings(self._booking.offer.endpoint).inc(-1)
            self._booking = None
        self._fleet.free(self._request.id, used_tokens)

    def _record(self, route: Route) -> None:
        keys = self._placement.keys
        replaced = None if self._recorded == route.cache else self._recorded
        self._recorded = route.cache
        if keys.record:
            recording = Recording(route.cache, route.endpoint.cache_ttl, 0, keys.tokens, keys.record, replaced)
            self._services.state.tenants.record(self._request.caller.tenant.id, recording)
