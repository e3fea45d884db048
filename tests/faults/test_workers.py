"""Workers, their private Redis and their data directory, broken together."""

import asyncio
import signal

import psutil
import pytest

from tests.faults.rig import LEASE, Traffic, catalog, cost_of, standing
from tests.support.gateways import USUAL_TIMEOUT
from tests.support.processes import eventually


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_usage_outlasts_a_supervisor_that_ends_while_its_redis_is_frozen(gateways, origin, ending):
    env = USUAL_TIMEOUT | {"WARMGATE_REDIS_URL": None, "WARMGATE_LEASE_TTL": LEASE}
    gateway = gateways(catalog([origin] * 4), flags=["--workers", "2"], env=env)

    async def serving():
        return (await gateway.metrics()).sum("warmgate_redis_up") == 2

    await eventually(serving)
    family = psutil.Process(gateway.pid).children(recursive=True)
    (server,) = [process for process in family if "-server" in process.name()]
    async with Traffic([gateway], per_tenant=4) as traffic:
        await traffic.rounds(2)
        server.suspend()
        await traffic.rounds(3)
        assert (await gateway.metrics()).sum("warmgate_usage_waiting") > 0
        for path in ("load", "usage?tenant=ant"):
            assert (await gateway.admin("GET", f"/admin/v1/{path}")).code == (503, "not_ready")
    gateway.signal(ending)
    assert await asyncio.to_thread(gateway.wait) == (0 if ending == signal.SIGTERM else -ending)
    await asyncio.to_thread(gateway.start)
    served = traffic.endings["whole"]

    async def all_is_counted():
        sums = await standing(gateway)
        assert (sums["requests"], sums["spent"], sums["held"]) == (served, cost_of(served), 0)
        return not list(gateway.directory.glob("data/usage-*/*.json"))

    await eventually(all_is_counted)
    assert set(traffic.endings) == {"whole"}
