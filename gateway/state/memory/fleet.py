"""Bookings and cooldowns for one process. `lua/book.lua` and its neighbours are the same for Redis."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass

from gateway.state.contract import (
    MAX_BACKOFF,
    MAX_COOLDOWNS,
    PROBE_SECONDS,
    SUSPECT_SECONDS,
    Bid,
    Booked,
    Cooldown,
    Load,
    Offer,
    Refused,
    Scopes,
)
from gateway.state.futures import DONE, Ready
from gateway.state.memory.window import Window, share


@dataclass(slots=True)
class Booking:
    endpoint: str
    account: str  # empty unless the account has limits
    prefill_tokens: int
    tokens: int
    at: float


@dataclass(slots=True)
class _Cooling:
    until: float
    strikes: int
    state: str  # avoid, wait, or probe


class MemoryFleet:
    def __init__(self) -> None:
        self.processes = 1  # how many share the limits
        self.bookings: dict[str, Booking] = {}
        self._active: Counter[str] = Counter()
        self._prefill: Counter[str] = Counter()
        self._windows: defaultdict[str, Window] = defaultdict(Window)  # one for each limited account
        self._cooling: dict[str, _Cooling] = {}

    def book(self, bid: Bid) -> Awaitable[Booked | Refused]:
        self.free(bid.id, 0)
        outcome = self._pick(bid, time.time())
        if isinstance(outcome, Booked):
            self.take(bid, bid.offers[outcome.offer])
        return Ready(outcome)

    def _pick(self, bid: Bid, now: float) -> Booked | Refused:
        def standing(index: int) -> tuple[int, float]:
            offer = bid.offers[index]
            load = self._prefill[offer.endpoint] + bid.request_tokens * self._active[offer.endpoint]
            return offer.tier, offer.cost + offer.load_coefficient * load

        full, soonest = False, math.inf
        reserved: Booked | None = None
        cooling: Booked | None = None
        for index in sorted(range(len(bid.offers)), key=standing):
            offer = bid.offers[index]
            scopes = Scopes.of(offer)
            records = [record for scope in scopes[:4] if (record := self._cooling.get(scope))]
            active = [record for record in records if record.until > now]
            told = (record.until - now for record in active if record.state == "wait")
            if wait := max(self._rate_wait(offer, bid.tokens, now), *told, 0):
                soonest = min(soonest, wait)
            elif self._is_full(offer):
                full = full or not active
            elif active:
                cooling = cooling or Booked(index, True)
            elif not offer.warm and (low := self._cooling.get(scopes.reserve)) and low.until > now:
                reserved = reserved or Booked(index, bool(records))
            else:
                for record in records:
                    if record.state != "wait":
                        record.until, record.state = now + PROBE_SECONDS, "probe"
                return Booked(index, bool(records))
        if bid.last_resort and (second_best := reserved or (None if full else cooling)):
            return second_best
        return Refused(full or soonest == math.inf, 0 if soonest == math.inf else soonest)

    def _is_full(self, offer: Offer) -> bool:
        return 0 < share(offer.max_concurrency, self.processes) <= self._active[offer.endpoint] or bool(
            offer.limits and 0 < share(offer.limits.concurrency, self.processes) <= self._active[offer.account]
        )

    def _rate_wait(self, offer: Offer, tokens: int, now: float) -> float:
        if not offer.limits:
            return 0
        rpm, tpm = share(offer.limits.rpm, self.processes), share(offer.limits.tpm, self.processes)
        return self._windows[offer.account].slide(now).wait(rpm, tpm, tokens, now)

    def take(self, bid: Bid, offer: Offer) -> None:
        """Book with no checks."""
        now = time.time()
        account = offer.account if offer.limits else ""
        self.bookings[bid.id] = Booking(offer.endpoint, account, offer.prefill_tokens, bid.tokens, now)
        self._active[offer.endpoint] += 1
        self._prefill[offer.endpoint] += offer.prefill_tokens
        if account:
            self._active[account] += 1
            self._windows[account].slide(now).add(bid.tokens, now)

    def prefill_done(self, booking: str) -> None:
        if held := self.bookings.get(booking):
            self._prefill[held.endpoint] -= held.prefill_tokens
            held.prefill_tokens = 0

    def free(self, booking: str, tokens: int | None = None) -> Awaitable[object]:
        if held := self.bookings.pop(booking, None):
            self._prefill[held.endpoint] -= held.prefill_tokens
            for name in (held.endpoint, held.account) if held.account else (held.endpoint,):
                self._active[name] -= 1
                if not self._active[name]:
                    del self._active[name], self._prefill[name]
            if held.account and tokens is not None:
                self._windows[held.account].correct(held.at, tokens - held.tokens)
        return DONE

    def cool(self, cooldown: Cooldown) -> None:
        now = time.time()
        self._cooling = {scope: r for scope, r in self._cooling.items() if r.until + SUSPECT_SECONDS > now}
        if cooldown.scope not in self._cooling and len(self._cooling) >= MAX_COOLDOWNS:
            return
        record = self._cooling.setdefault(cooldown.scope, _Cooling(0, 0, "avoid"))
        if record.until > now and record.state != "probe":  # requests that fail together count once
            if cooldown.kind != "backoff":
                record.until = max(record.until, now + cooldown.seconds)
            record.state = "wait" if cooldown.kind == "wait" else record.state
            return
        seconds = cooldown.seconds
        if cooldown.kind == "backoff":
            seconds = min(MAX_BACKOFF, seconds * 2 ** min(record.strikes, 16))
        record.until, record.strikes = now + seconds, record.strikes + 1
        record.state = "wait" if cooldown.kind == "wait" else "avoid"

    def recover(self, offer: Offer) -> None:
        for scope in Scopes.of(offer)[:4]:
            if (record := self._cooling.get(scope)) and not (record.state == "wait" and record.until > time.time()):
                del self._cooling[scope]

    async def load(self) -> Load:
        now = time.time()
        cooling = {scope: record.until - now for scope, record in self._cooling.items() if record.until > now}
        return Load(dict(+self._active), dict(+self._prefill), cooling)
