"""All that a request takes of the shared state: a hold on its tenant's limits, and a booking on an endpoint."""

import asyncio
import time
from collections.abc import Awaitable, Mapping, Sequence
from typing import Self

from gateway.engine.bill import Bill, Billable
from gateway.engine.context import Booking
from gateway.engine.placement import ownership
from gateway.engine.placement.booking import book_best, book_regardless
from gateway.engine.placement.ranking import Ranker
from gateway.engine.services import Services
from gateway.errors import GatewayError
from gateway.scheduling.contracts import Candidate
from gateway.state.contract import Refused
from gateway.state.tickets import Ticket
from gateway.transport import ClientGone, Transport
from providers.failures import Failure

_MIN_PREFILL_SECONDS = 0.1


class Admission:
    """Use it as `async with`. Leaving the block frees the booking, releases the hold and writes the charge, once.

    The proxy takes both a hold and a booking. A prefill leg and the selection service take only a booking.
    """

    def __init__(self, services: Services, ranker: Ranker) -> None:
        self.services, self.ranker, self.request = services, ranker, ranker.request
        self.transport = services.transport
        self.booking: Booking | None = None
        self.billable: Billable | None = None  # the attempt to charge for
        self._fleet = services.state.fleet
        self.bill = Bill(services, self.request)
        self._prefill_timer: asyncio.TimerHandle | None = None
        self._ownership_writes: Sequence[Awaitable[object]] = ()
        self._is_handed_over = False
        self._waiting_since: float | None = None  # for the booked endpoint to answer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._is_handed_over:
            return
        if kind is asyncio.CancelledError:
            self._abandoned()
        writes = self._settle(has_left=kind in (asyncio.CancelledError, ClientGone))
        if kind is None or issubclass(kind, GatewayError):  # a reply follows, and the next request must not race these
            for write in writes:
                await write

    # ---- The hold

    async def admit(self, reply_headers: dict[str, str] | None = None) -> None:
        """The call to the tenant's hash slot. It takes the hold, and finds where the request is warm.

        With no `reply_headers`, nothing is held: the caller sends the request itself.
        """
        request, cache = self.request, self.ranker.cache
        if reply_headers is not None:
            await self.bill.open(reply_headers)
        tenant = request.caller.tenant
        result = await self.services.state.tenants.admit(tenant.id, self.bill.hold, cache.query())
        if tenant.spec.fail_closed and not result.certain:
            message = "Redis is not answering, so the gateway cannot check this tenant's limits."
            raise GatewayError("not_ready", message, retry_after=1)
        self.bill.admitted(result)
        await cache.take_answer(result.match)

    # ---- The booking

    def book(self, *, may_wait: bool = True) -> Awaitable[Booking | Refused]:
        """Book the best untried candidate, in place of any earlier booking. If all are full, wait in any queue."""
        if may_wait and self.request.model.spec.queue:
            return self.services.queues.book(self.ranker, self._try_booking)
        return self._try_booking(None)

    async def _try_booking(self, ticket: Ticket | None) -> Booking | Refused:
        """The call to the fleet's hash slot."""
        request, ranker = self.request, self.ranker
        self._set_booking(None)
        booking = await book_best(self._fleet, self.services.kv_memory, request, ticket, is_all=not request.is_sampled)
        if request.is_sampled and isinstance(booking, Refused):
            ranker.rank(whole=True)
            booking = await book_best(self._fleet, self.services.kv_memory, request, ticket)
        if isinstance(booking, Booking):
            self._set_booking(booking)
            request.booked_at, request.answered_after = time.monotonic(), None
            ranker.take(booking)
        elif ticket:  # it may wait long, and the rest of its burst must not
            ranker.cache.stop_leading()
        return booking

    async def move(self, candidate: Candidate) -> None:
        """The attempt has reached another of the untried candidates, by someone else's doing."""
        request = self.request
        if self.billable:
            self.billable.route = candidate.route
        booking = await book_regardless(self._fleet, self.services.kv_memory, request, candidate)
        self._set_booking(booking)
        self.ranker.take(booking)

    def send_through(self, transport: Transport) -> None:
        """For this admission's attempts alone: a prefill leg's does not share it."""
        self.transport = transport

    def guess_prefill(self) -> None:
        """For a request that is not streamed, and so has no first output to show when its prefill ends."""
        assert self.booking
        seconds = max(_MIN_PREFILL_SECONDS, self.booking.offer.prefill_tokens / self.request.routing.prefill_rate)
        self._prefill_timer = asyncio.get_running_loop().call_later(seconds, self.prefill_done)

    def prefill_done(self) -> None:
        self._fleet.prefill_done(self.request.id)

    def awaits_answer(self) -> None:
        """From now on, a caller that gives up has been kept waiting by the booked endpoint."""
        self._waiting_since = time.monotonic()

    def got_answer(self) -> None:
        assert self.booking
        self._waiting_since = None
        self.services.abandonment.answered(self.booking.offer, time.monotonic())

    def _abandoned(self) -> None:
        if (booking := self.booking) and (since := self._waiting_since) is not None:
            slow_after, abandonment = self.request.routing.slow_after, self.services.abandonment
            if cooldown := abandonment.abandoned(booking.offer, since, time.monotonic(), slow_after, booking.suspect):
                self._fleet.cool(cooldown)

    def answered(self, upstream_headers: Mapping[str, str]) -> None:
        """The booked endpoint has begun to answer."""
        request, booking, cooldowns = self.request, self.booking, self.services.cooldowns
        assert booking
        request.answered_after = time.monotonic() - request.booked_at
        self.got_answer()
        self.ranker.cache.confirm(booking.candidate.route)
        for cooldown in request.deferred_cooldowns:
            self._fleet.cool(cooldown)
        cooldowns.succeeded(booking.offer, booking.suspect)
        cooldowns.read_rate_headers(upstream_headers, booking.offer, request.routing.warm_reserve)

    def failed(self, failure: Failure) -> float:
        """The booked endpoint has failed. Return for how many seconds it cools."""
        booking = self.booking
        assert booking
        return self.services.cooldowns.failed(
            failure,
            booking.offer,
            self.request.deferred_cooldowns,
            suspect=booking.suspect,
            is_callers_name=booking.candidate.route.model is None,
            # A lone tenant has no others to protect, so each of its requests is a witness.
            witness=self.request.caller.tenant.id if len(self.request.snapshot.tenants) > 1 else self.request.id,
        )

    def note_ownership(self, ids: Sequence[str]) -> None:
        """The booked account now holds these for the caller."""
        assert self.booking
        route = self.booking.candidate.route
        # Writes are carried out in order, so only the latest need be waited for.
        self._ownership_writes = ownership.note(self.services.state.tenants, self.request, route, ids)

    def free(self, used_tokens: int = 0) -> Awaitable[object]:
        """End the booking now. This also undoes a `book` that was cancelled before its answer came."""
        self._set_booking(None)
        return self._fleet.free(self.request.id, used_tokens)

    def hand_over(self) -> None:
        """Leave the booking in place, for someone else to end."""
        self._set_booking(None)
        self._is_handed_over = True

    def _set_booking(self, booking: Booking | None) -> None:
        if self._prefill_timer:
            self._prefill_timer.cancel()
        if self.booking:
            self.services.bookings[self.booking.offer.endpoint] -= 1
        if booking:
            self.services.bookings[booking.offer.endpoint] += 1
        self.booking, self._waiting_since = booking, None

    # ---- The settlement

    def _settle(self, *, has_left: bool) -> list[Awaitable[object]]:
        """Return the writes that the caller's next request, through another replica, must not race."""
        request, billable = self.request, self.billable
        self.billable = None  # it points back here, and a cycle would keep the body until a collection
        self.transport = self.services.transport  # one of its own does too
        try:
            charged = self.bill.settle(billable, has_left=has_left)
        except Exception:
            if billable:  # settle with no charge, or this process would renew the hold and the booking for good
                self._settle(has_left=has_left)
            raise
        writes = [*self._ownership_writes, *self.ranker.cache.close(), *charged]
        offer = self.booking.offer if self.booking else None
        freed = self.free(self.bill.tokens)
        is_limited = offer and (offer.max_concurrency or (offer.limits and offer.limits.concurrency))
        if is_limited or request.deferred_cooldowns:  # the cooldowns went to the same hash slot, ahead of this
            writes.append(freed)
        return writes
