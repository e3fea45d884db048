"""Bookings and cooldowns for one process. `redis/fleet/book.lua` and its neighbours are the same for Redis."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gateway.state.contract import (
    DONE,
    MAX_BACKOFF,
    MAX_COOLDOWNS,
    PROBE_SECONDS,
    SUSPECT_SECONDS,
    Booked,
    BookingRequest,
    Cooldown,
    Load,
    Offer,
    Ready,
    Refused,
    Scopes,
    loaded_cost,
)
from gateway.state.memory.queue import FairQueue
from gateway.state.memory.rate_window import Window, share
from gateway.state.memory.residents import Residents
from gateway.state.residency import Footprint, Occupancy
from gateway.state.tickets import POLL_SECONDS, Queued, Rejection, Ticket


class Lease(Struct):
    endpoint: str
    account: str  # empty unless the account has limits
    prefill_tokens: int
    tokens: int
    at: float
    conversation: str = ""  # its name among the endpoint's residents, if it is counted


@dataclass(slots=True)
class _Cooling:
    until: float
    strikes: int
    state: str  # avoid, wait, or probe


class _Choice(NamedTuple):
    offer: int
    suspect: bool
    occupancy: Mapping[int, Occupancy]
    probed: tuple[_Cooling, ...] = ()  # cooldowns that have run out: the request is their one probe


class _Grant(NamedTuple):
    """A slot that is booked for a waiter, which has yet to claim it."""

    offer: Offer
    suspect: bool


class MemoryFleet:
    def __init__(self) -> None:
        self.processes = 1  # how many share the limits
        self.bookings: dict[str, Lease] = {}
        self._active: Counter[str] = Counter()
        self._prefill: Counter[str] = Counter()
        self._windows: defaultdict[str, Window] = defaultdict(Window)  # one for each limited account
        self._cooling: dict[str, _Cooling] = {}
        self._witnesses: dict[str, tuple[float, str, str]] = {}  # the latest for each key: until when, who, and of what
        self._residents: defaultdict[str, Residents] = defaultdict(Residents)  # by endpoint
        self._queue = FairQueue()
        self._grants: dict[str, _Grant] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    def book(self, request: BookingRequest) -> Awaitable[Booked | Refused]:
        self._queue.drop(request.id)
        grant = self._grants.pop(request.id, None)
        vacated = grant.offer.endpoint if grant else self._release(request.id, 0)
        if grant:  # the memory that was kept for it is its own to weigh
            self._leave_memory(request.id, was_served=False)
        skipped: list[int] = []
        choice = self._pick(request, grant, skipped)
        # Tickets come first, except for the slot that this request has just held.
        while (
            request.id
            and isinstance(choice, _Choice)
            and (endpoint := request.offers[choice.offer].endpoint) != vacated
        ):
            if not self._serve(endpoint):
                break
            choice = self._pick(request, grant)
        outcome: Booked | Refused
        if isinstance(choice, Refused):
            self._release(request.id, 0)
            outcome = choice
            if choice.full and request.ticket:
                outcome = choice._replace(queue=self._join(request, request.ticket))
                self._sweep_later()
        else:
            outcome, offer = Booked(choice.offer, choice.suspect, skipped, choice.occupancy), _chosen(request, choice)
            if grant and grant.offer.account == offer.account:
                held = self.bookings[request.id]
                self._prefill[held.endpoint] += offer.prefill_tokens - held.prefill_tokens
                held.prefill_tokens = offer.prefill_tokens
            elif request.id:
                self._release(request.id, 0)
                self._take_choice(request, choice)
            if request.id and choice.occupancy:
                self._enter_memory(request, offer)
        if vacated:
            self._serve(vacated)
        return Ready(outcome)

    def _join(self, request: BookingRequest, ticket: Ticket) -> Queued | Rejection:
        may_hold = _is_holdable(request, self._occupancy(request))
        ticket = replace(ticket, lane=ticket.held_lane) if may_hold else ticket
        return self._queue.join(msgspec.structs.replace(request, may_hold=may_hold), ticket)

    def _occupancy(self, request: BookingRequest) -> dict[int, Occupancy]:
        return {
            index: self._residents[offer.endpoint].occupancy(offer.footprint)
            for index, offer in enumerate(request.offers)
            if offer.footprint
        }

    def _enter_memory(self, request: BookingRequest, chosen: Offer) -> None:
        for offer in request.offers:
            if offer.footprint and offer.footprint.earlier_names and offer.endpoint != chosen.endpoint:
                self._residents[offer.endpoint].leave(offer.footprint)
        if chosen.footprint:
            self._residents[chosen.endpoint].start(request.id, chosen.footprint)
            self.bookings[request.id].conversation = chosen.footprint.name

    def _leave_memory(self, booking: str, *, was_served: bool) -> None:
        if (held := self.bookings.get(booking)) and held.conversation:
            self._residents[held.endpoint].end(booking, held.conversation, was_served=was_served)
            held.conversation = ""

    def _serve(self, endpoint: str | None) -> bool:
        """Give tickets, in order, all that they can use of one endpoint, or of any. Return whether there were any."""
        blocked: set[str] = set()
        served = False
        while self._queue.waiters and (waiter := self._queue.first(endpoint, blocked)):
            if isinstance(choice := self._pick(waiter.request, None), Refused):
                blocked.add(waiter.ticket.lane)
                continue
            offer, served = _chosen(waiter.request, choice), True
            self._take_choice(waiter.request, choice)
            if offer.footprint:
                self._residents[offer.endpoint].reserve(waiter.request.id, offer.footprint)
                self.bookings[waiter.request.id].conversation = waiter.request.id
            self._queue.served(waiter, offer)
            self._grants[waiter.request.id] = _Grant(offer, choice.suspect)
            waiter.ticket.wake()
        return served

    def _sweep_later(self) -> None:
        """For what only time changes: cooldowns, rate limits and resident tokens."""

        def sweep() -> None:
            self._sweep_timer = None
            self._serve(None)
            self._sweep_later()

        if self._queue.waiters and not self._sweep_timer:
            self._sweep_timer = asyncio.get_running_loop().call_later(POLL_SECONDS, sweep)

    def _pick(
        self, request: BookingRequest, grant: _Grant | None, skipped: list[int] | None = None
    ) -> _Choice | Refused:
        """Changes nothing but `skipped`, which gets the offers that were passed over for a cooldown."""
        now, occupancy = time.time(), self._occupancy(request)
        may_hold = _is_holdable(request, occupancy)

        def standing(index: int) -> tuple[int, float]:
            offer = request.offers[index]
            prefill, active = self._prefill[offer.endpoint], self._active[offer.endpoint]
            if grant and grant.offer.endpoint == offer.endpoint:
                prefill, active = prefill - grant.offer.prefill_tokens, active - 1
            cost = loaded_cost(offer.cost, offer.load_coefficient, prefill, active, request.request_tokens)
            return offer.tier, cost + (offer.footprint.cost(occupancy[index]) if offer.footprint else 0)

        full, soonest, held_tier = False, math.inf, math.inf
        reserved: _Choice | None = None
        cooling: _Choice | None = None
        for index in sorted(range(len(request.offers)), key=standing):
            offer = request.offers[index]
            if grant and grant.offer.account == offer.account:
                return _Choice(index, grant.suspect, occupancy)
            if offer.tier > held_tier:  # a hold is no reason to go to a fallback
                continue
            scopes = Scopes.of(offer)
            records = [record for scope in scopes[:4] if (record := self._cooling.get(scope))]
            active = [record for record in records if record.until > now]
            if active and skipped is not None:
                skipped.append(index)
            told = (record.until - now for record in active if record.state == "wait")
            if wait := max(self._rate_wait(offer, request.tokens, now), *told, 0):
                soonest = min(soonest, wait)
            elif self._is_full(offer, bool(grant and grant.offer.endpoint == offer.endpoint)):
                full = full or not active
            elif active:
                cooling = cooling or _Choice(index, True, occupancy)
            elif may_hold and offer.footprint and not self._has_memory(offer.endpoint, offer.footprint):
                full, held_tier = True, offer.tier
            elif not offer.warm and (low := self._cooling.get(scopes.reserve)) and low.until > now:
                reserved = reserved or _Choice(index, bool(records), occupancy)
            else:
                probed = tuple(record for record in records if record.state != "wait")
                return _Choice(index, bool(records), occupancy, probed)
        if request.last_resort and (second_best := reserved or (None if full else cooling)):
            return second_best
        return Refused(full or soonest == math.inf, 0 if soonest == math.inf else soonest, held=held_tier < math.inf)

    def _has_memory(self, endpoint: str, footprint: Footprint) -> bool:
        return self._residents[endpoint].has_room(footprint, self._active[endpoint])

    def _is_full(self, offer: Offer, has_slot: bool) -> bool:
        return 0 < share(offer.max_concurrency, self.processes) <= self._active[offer.endpoint] - has_slot or bool(
            offer.limits and 0 < share(offer.limits.concurrency, self.processes) <= self._active[offer.account]
        )

    def _rate_wait(self, offer: Offer, tokens: int, now: float) -> float:
        if not offer.limits:
            return 0
        rpm, tpm = share(offer.limits.rpm, self.processes), share(offer.limits.tpm, self.processes)
        return self._windows[offer.account].slide(now).wait(rpm, tpm, tokens, now)

    def _take_choice(self, request: BookingRequest, choice: _Choice) -> None:
        for record in choice.probed:
            record.until, record.state = time.time() + PROBE_SECONDS, "probe"
        self.take(request, _chosen(request, choice))

    def take(self, request: BookingRequest, offer: Offer) -> None:
        """Book with no checks."""
        now = time.time()
        account = offer.account if offer.limits else ""
        self.bookings[request.id] = Lease(offer.endpoint, account, offer.prefill_tokens, request.tokens, now)
        self._active[offer.endpoint] += 1
        self._prefill[offer.endpoint] += offer.prefill_tokens
        if account:
            self._active[account] += 1
            self._windows[account].slide(now).add(request.tokens, now)

    def prefill_done(self, booking: str) -> None:
        if held := self.bookings.get(booking):
            self._prefill[held.endpoint] -= held.prefill_tokens
            held.prefill_tokens = 0

    def free(self, booking: str, tokens: int | None = None) -> Awaitable[object]:
        endpoint = self._release(booking, tokens)
        if self._grants:
            self._grants.pop(booking, None)
        if self._queue.waiters:
            self._queue.drop(booking)
            if endpoint:
                self._serve(endpoint)
        return DONE

    def _release(self, booking: str, tokens: int | None) -> str | None:
        """Return the endpoint that it was on."""
        if not (held := self.bookings.get(booking)):
            return None
        if held.conversation:
            self._leave_memory(booking, was_served=tokens != 0)
        del self.bookings[booking]
        self._prefill[held.endpoint] -= held.prefill_tokens
        for name in (held.endpoint, held.account) if held.account else (held.endpoint,):
            self._active[name] -= 1
            if not self._active[name]:
                del self._active[name], self._prefill[name]
        if held.account and tokens is not None:
            self._windows[held.account].correct(held.at, tokens - held.tokens)
        return held.endpoint

    def cool(self, cooldown: Cooldown) -> None:
        now = time.time()
        self._cooling = {scope: r for scope, r in self._cooling.items() if r.until + SUSPECT_SECONDS > now}
        self._extend(cooldown, now)
        if evidence := cooldown.evidence:
            self._witnesses = {scope: seen for scope, seen in self._witnesses.items() if seen[0] > now}
            _, witness, scope = self._witnesses.get(evidence.wider_scope, (0, evidence.witness, cooldown.scope))
            if witness != evidence.witness and scope != cooldown.scope:
                self._extend(Cooldown(evidence.wider_scope, cooldown.seconds, "avoid", cooldown.longest), now)
            self._witnesses[evidence.wider_scope] = (now + cooldown.seconds, evidence.witness, cooldown.scope)

    def _extend(self, cooldown: Cooldown, now: float) -> None:
        if cooldown.scope not in self._cooling and len(self._cooling) >= MAX_COOLDOWNS:
            return
        record = self._cooling.setdefault(cooldown.scope, _Cooling(0, 0, "avoid"))
        if record.until > now and record.state != "probe":  # requests that fail together count once
            if cooldown.kind != "backoff":
                record.until = max(record.until, now + cooldown.seconds)
            record.state = "wait" if cooldown.kind == "wait" else record.state
            return
        seconds = cooldown.seconds
        if longest := cooldown.longest or (MAX_BACKOFF if cooldown.kind == "backoff" else 0):
            seconds = min(longest, seconds * 2 ** min(record.strikes, 16))
        record.until, record.strikes = now + seconds, record.strikes + 1
        record.state = "wait" if cooldown.kind == "wait" else "avoid"

    def recover(self, offer: Offer) -> None:
        for scope in Scopes.of(offer)[:4]:
            if (record := self._cooling.get(scope)) and not (record.state == "wait" and record.until > time.time()):
                del self._cooling[scope]

    def booking_ids(self) -> set[str]:
        return {*self.bookings, *self._grants}

    def ticket_ids(self) -> set[str]:
        return set(self._queue.waiters)

    async def load(self) -> Load:
        now = time.time()
        cooling = {scope: record.until - now for scope, record in self._cooling.items() if record.until > now}
        resident = {endpoint: tokens for endpoint, its in self._residents.items() if (tokens := its.resident_tokens())}
        for empty in [endpoint for endpoint, its in self._residents.items() if not its]:
            del self._residents[empty]
        return Load(dict(+self._active), dict(+self._prefill), cooling, self._queue.depths(), resident)


def _chosen(request: BookingRequest, choice: _Choice) -> Offer:
    return request.offers[choice.offer].with_evictions(choice.occupancy.get(choice.offer))


def _is_holdable(request: BookingRequest, occupancy: Mapping[int, Occupancy]) -> bool:
    """A request that is warm anywhere is never held."""
    return request.may_hold and not any(
        offer.footprint.is_warm(occupancy[index], is_holder=offer.warm) if offer.footprint else offer.warm
        for index, offer in enumerate(request.offers)
    )
