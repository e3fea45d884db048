"""The fleet's slot. `local` mirrors this process's own part: renewals state it, and outages are served from it."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any

import orjson

from gateway.state.contract import Bid, Booked, Cooldown, Load, Offer, Options, Refused
from gateway.state.memory.fleet import MemoryFleet
from gateway.state.redis import layout, scripts
from gateway.state.redis.link import Link, answer
from gateway.state.redis.pipe import FAILED

MAX_UNFREED = 10_000  # releases kept to try again; any more are left to their leases
_ONE_REQUEST = 1 << 36  # as in lua/bookings.lua
_RENEWAL_BATCH = 1000  # so that no one call holds Redis for long


class RedisFleet:
    def __init__(self, link: Link, options: Options, process: str, lease_ms: int) -> None:
        self.local = MemoryFleet()
        self._link, self._process, self._lease_ms = link, process, lease_ms
        self._keys = layout.fleet(options.prefix)
        self._renewal_keys = layout.fleet(options.prefix, "v1:processes", "v1:large")
        self._in_redis: set[str] = set()  # ids that Redis may hold
        self._unfreed: set[str] = set()

    def book(self, bid: Bid) -> Awaitable[Booked | Refused]:
        self.local.free(bid.id, 0)
        offers = orjson.dumps(bid.offers, default=tuple)
        arguments = (bid.id, bid.tokens, bid.request_tokens, int(bid.last_resort), self._lease_ms, offers)
        sent = self._link.patience.limit(self._link.run(scripts.BOOK, self._keys, *arguments))
        if not sent.done():
            self._in_redis.add(bid.id)
        return self._booked(bid, sent)

    async def _booked(self, bid: Bid, sent: asyncio.Future[Any]) -> Booked | Refused:
        if (reply := await sent) is FAILED:
            return await self.local.book(bid)
        if reply[0] < 0:
            self._in_redis.discard(bid.id)
            if reply[1] and self._link.settling(self._keys.slot):
                return await self.local.book(bid)
            return Refused(bool(reply[1]), reply[2] / 1000)
        self.local.take(bid, bid.offers[reply[0]])
        return Booked(reply[0], bool(reply[1]))

    def prefill_done(self, booking: str) -> None:
        if (held := self.local.bookings.get(booking)) and held.prefill_tokens:
            self.local.prefill_done(booking)
            self._link.run(scripts.PREFILL_DONE, self._keys, booking)

    def free(self, booking: str, tokens: int | None = None) -> Awaitable[object]:
        done = self.local.free(booking, tokens)
        if booking not in self._in_redis:
            return done
        self._in_redis.remove(booking)
        return self._free(booking, tokens)

    def _free(self, booking: str, tokens: int | None) -> Awaitable[object]:
        used = b"" if tokens is None else tokens
        sent = self._link.run(scripts.FREE, self._keys, booking, used, on_failure=partial(self._free_later, booking))
        return self._link.patience.limit(sent)

    def _free_later(self, booking: str) -> None:
        if len(self._unfreed) < MAX_UNFREED:
            self._unfreed.add(booking)

    def cool(self, cooldown: Cooldown) -> None:
        arguments = (cooldown.scope, round(cooldown.seconds * 1000), cooldown.kind)
        self._link.run(scripts.COOL, self._keys, *arguments, on_failure=partial(self.local.cool, cooldown))

    def recover(self, offer: Offer) -> None:
        self.local.recover(offer)
        self._link.run(scripts.RECOVER, self._keys, offer.endpoint, offer.account, offer.model)

    async def load(self) -> Load:
        fields, cooling = await answer(self._link.run(scripts.LOAD, self._keys, 1))
        load = Load(cooling={scope.decode(): left / 1000 for scope, left in cooling})
        for name, packed in zip(fields[::2], fields[1::2], strict=True):
            load.active_requests[name.decode()], prefill = divmod(int(packed), _ONE_REQUEST)
            if prefill:
                load.prefill_tokens[name.decode()] = prefill
        return load

    async def renew(self, large_indexes: dict[str, int]) -> tuple[int, int] | None:
        """Return how many processes, and tenants with a large index, there are."""
        unfreed, self._unfreed = self._unfreed, set()
        for booking in unfreed:
            self._free(booking, None)
        held = [(name, b.endpoint, b.account, b.prefill_tokens, b.tokens) for name, b in self.local.bookings.items()]
        large = list(large_indexes.items())
        for start in range(0, len(held) or 1, _RENEWAL_BATCH):
            arguments = (orjson.dumps(held[start : start + _RENEWAL_BATCH]), self._process, orjson.dumps(large))
            sent = self._link.run(scripts.RENEW_BOOKINGS, self._renewal_keys, self._lease_ms, *arguments)
            large = []
        if not sent.done():
            self._in_redis.update(self.local.bookings)
        self._link.run(scripts.LOAD, self._keys, 0)
        return None if (reply := await sent) is FAILED else (reply[0], reply[1])

    async def leave(self) -> None:
        processes = layout.Keys(self._keys.slot, self._renewal_keys.names[-2:-1])
        await self._link.command("ZREM", processes, self._process)
