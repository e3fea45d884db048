"""Usage and releases on their way to Redis.

A tenant has one batch in flight at a time. It has a number, Redis keeps the highest that it has seen from each
process, and a batch that failed is sent again unchanged: so it counts once, whether or not it had arrived.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson

from gateway.state import periods
from gateway.state.contract import COUNTERS, MAX_USAGE_ROWS, OTHER, Charge, Counters, Options, UsageKey
from gateway.state.futures import DONE
from gateway.state.memory.tenants import Rows, add_row
from gateway.state.redis import layout, scripts
from gateway.state.redis.link import Link
from gateway.state.redis.pipe import FAILED, Argument

MAX_ROWS = 100_000  # waiting, over all tenants; beyond it a new row keeps only its tenant, key and day
MAX_RELEASES = 10_000  # waiting, for one tenant; any more are left to their leases
_BATCH_ROWS = 500
_LAZY_SECONDS = 0.1  # usage that no limit depends on is gathered for this long
_RETRY_SECONDS = 0.5
_DRAIN_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Box:
    rows: Rows = field(default_factory=dict)
    releases: list[tuple[str, int]] = field(default_factory=list)
    written: asyncio.Future[None] | None = None  # for those who wait on what is above
    batch: tuple[layout.Keys, tuple[Argument, ...]] | None = None  # in flight, or failed
    sending: bool = False
    failing: bool = False


class Outbox:
    def __init__(self, link: Link, options: Options, process: str) -> None:
        self.rows = 0
        self._link, self._options, self._process = link, options, process
        self._loop = asyncio.get_running_loop()
        self._boxes: dict[str, _Box] = {}
        self._numbers = itertools.count(1)
        self._timer: asyncio.TimerHandle | None = None

    def add(self, tenant: str, release: tuple[str, int] | None, charge: Charge | None, urgent: bool) -> Awaitable[None]:
        box = self._boxes.get(tenant) or self._boxes.setdefault(tenant, _Box())
        if charge:
            if self.rows >= MAX_ROWS and charge.key not in box.rows:
                charge = Charge(charge.key._replace(model=OTHER, endpoint=OTHER), charge.counters)
            self.rows -= len(box.rows)
            add_row(box.rows, charge)
            self.rows += len(box.rows)
        if release and len(box.releases) < MAX_RELEASES:
            box.releases.append(release)
        if urgent and not box.failing:
            return self.flush(tenant)
        self._flush_in(_LAZY_SECONDS)
        return DONE

    def flush(self, tenant: str) -> Awaitable[None]:
        """Done when Redis has what was added so far, or has failed to take it. Shield it from cancellation."""
        if not (box := self._boxes.get(tenant)):
            return DONE
        written = box.written = box.written or self._loop.create_future()
        self._send(tenant, box)
        return written

    def holds_usage_of(self, tenant: str) -> bool:
        box = self._boxes.get(tenant)
        return bool(box and (box.failing or box.rows))

    async def drain(self) -> None:
        deadline = self._loop.time() + _DRAIN_SECONDS
        while self._boxes and self._loop.time() < deadline:
            await asyncio.gather(*(self.flush(tenant) for tenant in list(self._boxes) if tenant in self._boxes))
            await asyncio.sleep(0.1 if any(box.failing for box in self._boxes.values()) else 0)
        if self._timer:
            self._timer.cancel()
        if self._boxes:
            log.error("Redis is away, so the latest usage of %d tenants is lost", len(self._boxes))

    def flush_all(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for tenant, box in list(self._boxes.items()):
            self._send(tenant, box)

    def _flush_in(self, seconds: float) -> None:
        self._timer = self._timer or self._loop.call_later(seconds, self.flush_all)

    def _send(self, tenant: str, box: _Box) -> None:
        if box.sending:
            return
        written = None
        if not box.batch:
            if not (box.rows or box.releases):
                del self._boxes[tenant]
                _finish(box.written)
                return
            box.batch = self._next_batch(tenant, box)
            if not box.rows:
                written, box.written = box.written, None
        box.sending = True
        keys, arguments = box.batch
        self._link.run(scripts.SETTLE, keys, *arguments).add_done_callback(partial(self._sent, tenant, box, written))

    def _sent(self, tenant: str, box: _Box, written: asyncio.Future[None] | None, sent: asyncio.Future[Any]) -> None:
        box.sending, box.failing = False, sent.result() is FAILED
        _finish(written)
        if box.failing:
            _finish(box.written)
            box.written = None
            self._flush_in(_RETRY_SECONDS)
            return
        box.batch = None
        if box.written or box.releases or not box.rows:
            self._send(tenant, box)
        else:
            self._flush_in(_LAZY_SECONDS)

    def _next_batch(self, tenant: str, box: _Box) -> tuple[layout.Keys, tuple[Argument, ...]]:
        day = next(iter(box.rows)).day if box.rows else periods.today()
        keys = [*itertools.islice((key for key in box.rows if key.day == day), _BATCH_ROWS)]
        rows = [_encode(key, box.rows.pop(key)) for key in keys]
        self.rows -= len(rows)
        releases: list[tuple[str, int]] = []
        if not box.rows:  # a hold is never released ahead of the spend that replaces it
            releases, box.releases = box.releases, releases
        return layout.batch(self._options.prefix, tenant, day, self._process), (
            next(self._numbers),
            orjson.dumps(releases),
            orjson.dumps(rows),
            day,
            periods.day_number(day),
            self._options.usage_retention_days,
            MAX_USAGE_ROWS * len(COUNTERS),
        )


def _finish(written: asyncio.Future[None] | None) -> None:
    if written and not written.done():
        written.set_result(None)


def _encode(key: UsageKey, counters: Counters) -> tuple[Any, ...]:
    """A usage field is its key, model, endpoint and counter, on a line each. Names cannot hold a line break."""
    amounts = [(name, str(amount)) for name in COUNTERS if (amount := getattr(counters, name))]
    row, overflow = f"{key.key}\n{key.model}\n{key.endpoint}\n", f"{key.key}\n{OTHER}\n{OTHER}\n"
    return row, overflow, key.key, str(counters.cost), amounts


def decode_usage(day: str, fields: list[bytes]) -> Rows:
    rows: Rows = {}
    for name, amount in zip(fields[::2], fields[1::2], strict=True):
        key, model, endpoint, counter = name.decode().split("\n")
        if counter in COUNTERS:
            setattr(rows.setdefault(UsageKey(day, key, model, endpoint), Counters()), counter, int(amount))
    return rows
