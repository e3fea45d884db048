"""One process's body memory, request slots and CPU, shared between tenants so that none can take it all.

A front end calls `FairShares.join` once it knows the tenant, tells the request's `Share` of the body as it comes, and
does whatever takes longer for a larger body through `Share.run`. The engine closes the share.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple

from gateway import background
from gateway.engine.garbage_collection import COLLECTOR
from gateway.engine.work_queue import LARGE, WorkQueue
from gateway.errors import GatewayError

SMALL_BODY = 64 << 10  # the cap on requests bounds these, and large ones must not crowd them out
# The most that one tenant may take of what the others leave. By default, the rest has room for the largest body.
_MEMORY_SHARE = 0.75
_REQUEST_SHARE = 0.9
_LONGEST_WAIT = 30.0  # seconds, for room to parse a body in
_LOOK_EVERY = 0.1
_MUCH_HELD = 4 << 20  # bytes, from which a full collection can be a pause
_SLOW_TO_FREE = 256 << 10  # bytes

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class _TenantUse:
    def __init__(self, shares: "FairShares") -> None:
        self.requests = 0
        self.replies: dict[Share, int] = {}  # the bytes of those that are large, the oldest first
        self.reply_bytes = 0
        self.work = WorkQueue(is_contended=lambda: shares.requests > self.requests)


class _Memory:
    """Bytes held, by tenant."""

    def __init__(self, max_bytes: int) -> None:
        self.total = 0
        self._max_bytes = max_bytes
        self._held: Counter[_TenantUse] = Counter()

    def add(self, use: _TenantUse, change: int) -> None:
        if change:
            self.total += change
            self._held[use] += change
            if not self._held[use]:
                del self._held[use]

    def lack(self, use: _TenantUse, held: int, expected: int, is_alone: bool) -> str | None:
        """Why a body that holds `held` may not grow to `expected`, if it may not."""
        share = 1 if is_alone else _MEMORY_SHARE
        others = self.total - self._held[use]
        if own := self._held[use] - held:
            if own + expected > share * (self._max_bytes - others):
                return "is holding too many large requests for this tenant"
        elif others and others + expected > self._max_bytes:  # alone, any body within its own limit fits
            # So one body may be over its tenant's share, and that must not shut the others out.
            most = int(share * self._max_bytes)
            others = sum(min(size, most) for one, size in self._held.items() if one is not use)
            if others + expected > self._max_bytes:
                return "is holding too many large requests"
        return None


class FairShares:
    """There is a record for each tenant that has called, so the catalog bounds their number."""

    def __init__(self, max_requests: int, max_bytes: int, shed: Counter[str]) -> None:
        """Refusals are counted in `shed`, by reason."""
        self.requests = 0
        self.bodies = _Memory(max_bytes)
        self.values = _Memory(max_bytes)  # what dense bodies are parsed into; apart, so that it turns no upload away
        self.max_reply_bytes = max_bytes // 2  # of each tenant
        self._max_requests, self._shed = max_requests, shed
        self._tenants: defaultdict[str, _TenantUse] = defaultdict(lambda: _TenantUse(self))

    @property
    def held_bytes(self) -> int:
        return self.bodies.total + self.values.total

    def holds_much(self) -> bool:
        return self.held_bytes > _MUCH_HELD

    def join(self, tenant: str, *, is_alone: bool = False) -> "Share":
        """`is_alone`: the gateway has no other tenant, so nothing need be kept for one."""
        use = self._tenants[tenant]
        left = self._max_requests - (self.requests - use.requests)
        if use.requests and not is_alone and use.requests >= _REQUEST_SHARE * left:
            raise self.refusal("requests", "has too many requests running for this tenant")
        self.requests += 1
        use.requests += 1
        return Share(self, use, is_alone)

    def run_for(
        self, tenant: str, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments
    ) -> Awaitable[_Result]:
        """As `Share.run_on`, for code that knows the tenant but not the request."""
        return self._tenants[tenant].work.run(size, len(self._tenants) > 1, work, arguments)

    def idle(self, tenant: str, *, is_alone: bool) -> "Share":
        """For work between requests, such as reading a WebSocket. It counts as none, and must not be closed."""
        return Share(self, self._tenants[tenant], is_alone)

    def refusal(self, reason: str, message: str) -> GatewayError:
        self._shed[reason] += 1
        return GatewayError("overloaded", f"This replica {message}. Try again.", retry_after=1)


class Share:
    """One request's part of its tenant's share."""

    __slots__ = ("_held", "_is_alone", "_shares", "_use", "_values", "keeps_body", "size")

    def __init__(self, shares: FairShares, use: _TenantUse, is_alone: bool) -> None:
        self.size = 0  # of the body, and of its values if it is dense
        self.keeps_body = False  # until the request ends, and not just until its first output
        self._shares, self._use, self._is_alone = shares, use, is_alone
        self._held = self._values = 0

    @classmethod
    def unlimited(cls) -> "Share":
        """For a request that no tenant sent, such as an admin's."""
        return FairShares(1, 1, Counter()).join("", is_alone=True)

    @classmethod
    def for_strangers(cls) -> "Share":
        """For callers whose tenant is not known. They hold nothing, and always leave time for others."""
        shares = FairShares(1, 1, Counter())
        shares.join("the others")
        return shares.join("")

    def hold(self, size: int, expected: int = 0) -> None:
        """`size` bytes of the body are in memory, of `expected`. Only what has come counts against other requests."""
        self.size = size + self._values
        if size > SMALL_BODY:
            if lack := self._shares.bodies.lack(self._use, self._held, max(size, expected), self._is_alone):
                raise self._shares.refusal("bytes", lack)
            self._shares.bodies.add(self._use, size - self._held)
            self._held = size

    async def hold_values(self, size: int, *, may_wait: bool) -> None:
        """Parsing the body takes `size` bytes more. Waiting for room saves memory only if it is not parsed yet."""
        gives_up = time.monotonic() + _LONGEST_WAIT
        while size and (lack := self._shares.values.lack(self._use, 0, size, self._is_alone)):
            if not may_wait or time.monotonic() > gives_up:
                raise self._shares.refusal("bytes", lack)
            await asyncio.sleep(_LOOK_EVERY)
        self._shares.values.add(self._use, size)
        self._values += size
        self.size += size
        if not self._is_alone and self._shares.holds_much():
            COLLECTOR.put_off(self._shares.holds_much)

    async def hold_reply(self, size: int) -> None:
        """`size` bytes of the reply are in memory. It is paid for, so past the tenant's allowance it is not refused.

        It waits instead, unless it is the tenant's oldest, whose end makes room.
        """
        if size <= LARGE:
            return
        use = self._use
        use.reply_bytes += size - use.replies.get(self, 0)
        use.replies[self] = size
        while use.reply_bytes > self._shares.max_reply_bytes and next(iter(use.replies)) is not self:
            await asyncio.sleep(_LOOK_EVERY)

    def release_reply(self) -> None:
        self._use.reply_bytes -= self._use.replies.pop(self, 0)

    def free(self, parsed: list[Any]) -> None:
        """Take over the last references to what the body was parsed into, and drop them in the tenant's share of CPU.

        Many requests can end at once, though they were parsed in turn. The tenant's later work waits behind this.
        """
        if self.size > _SLOW_TO_FREE and not self._is_alone:
            background.run_once(self._use.work.run(self.size, True, _empty, (parsed,)))

    def release_body(self) -> None:
        if not self.keeps_body:
            self._release()

    def close(self) -> None:
        self._release()
        if self._use.replies:
            self.release_reply()
        self._shares.requests -= 1
        self._use.requests -= 1

    def run(self, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> Awaitable[_Result]:
        """Work on the body. It may be done in a thread, so it must change nothing but its own request."""
        return self._use.work.run(self.size, not self._is_alone, work, arguments)

    def run_on(self, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> Awaitable[_Result]:
        """The same for other bytes, such as a reply."""
        return self._use.work.run(size, not self._is_alone, work, arguments)

    def queue(self, work: Callable[[*_Arguments], None], *arguments: *_Arguments, is_urgent: bool = False) -> None:
        """Small work that nobody waits for. If it `is_urgent`, it goes before the tenant's other work."""
        if self._is_alone:
            work(*arguments)
        else:
            self._use.work.add(None, work, arguments, is_urgent)

    async def wait_turn(self) -> None:
        """For what costs little each time, but could be asked for in a tight loop on many connections."""
        await self.run_on(0, int)

    def may_relay(self, size: int) -> bool:
        """Whether a chunk of a stream may be relayed at once, and not through `run_on`."""
        return self._is_alone or self._use.work.may_relay(size)

    async def pace_reading(self, size: int) -> None:
        """Await this after each piece of a large body, whether it is kept or thrown away."""
        if not self._is_alone:
            await self._use.work.pace_reading(size)

    def _release(self) -> None:
        if self._held or self._values:
            self._shares.bodies.add(self._use, -self._held)
            self._shares.values.add(self._use, -self._values)
            self._held = self._values = 0


def _empty(things: list[Any]) -> None:
    while things:
        things.pop()


UNSHARED = Share.for_strangers()  # a request's, until its tenant is known; a refused body is thrown away at its pace
