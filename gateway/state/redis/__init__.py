"""State in Redis, shared by every replica."""

import asyncio
import logging
import secrets

from gateway.state.contract import Options
from gateway.state.redis.fleet import RedisFleet
from gateway.state.redis.link import Link
from gateway.state.redis.tenants import RedisTenants

# A lease is shorter than the setting, and others look for expired ones often, so that what a dead
# process held is free within the setting. A live one may miss two renewals.
_LEASE_SHARE, _RENEWAL_SHARE = 0.75, 0.2

log = logging.getLogger(__name__)


class RedisState:
    def __init__(self, link: Link, options: Options) -> None:
        self.link = link
        self.process_id = secrets.token_hex(8)
        self._interval = options.lease_ttl * _RENEWAL_SHARE
        lease_ms = max(1, round(options.lease_ttl * _LEASE_SHARE * 1000))
        self.tenants = RedisTenants(link, options, self.process_id, lease_ms)
        self.fleet = RedisFleet(link, options, self.process_id, lease_ms)
        self._reconnected = asyncio.Event()
        self._renewing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.link.start()
        self.link.on_reconnect.append(self._reconnected.set)
        await self.renew()
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        await self.tenants.outbox.drain()
        await self.fleet.leave()
        await self.link.close()

    async def renew(self) -> None:
        """State what this process holds, and learn how many others share the limits and the index."""
        self.tenants.renew()
        if counts := await self.fleet.renew(self.tenants.take_large_indexes()):
            processes, self.tenants.large_indexes = counts
            self.fleet.local.processes = self.tenants.local.meters.processes = max(1, processes)

    async def _keep_renewing(self) -> None:
        while True:
            timer = asyncio.get_running_loop().call_later(self._interval, self._reconnected.set)
            try:
                await self._reconnected.wait()
            finally:
                timer.cancel()
            self._reconnected.clear()
            try:
                await self.renew()
            except Exception:
                log.exception("Renewing leases failed")
