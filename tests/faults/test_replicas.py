"""Replicas die, and are replaced."""

import asyncio
import signal
import time

from tests.faults.rig import (
    LEASE,
    LONG,
    TENANTS,
    Traffic,
    client,
    cost_of,
    standing,
    stream,
    until_metric,
    until_settled,
)
from tests.support.pools import prose, user
from tests.support.processes import eventually
from tests.support.redis_servers import RedisServer


async def test_a_killed_replicas_bookings_and_holds_are_freed_and_a_live_ones_are_kept(start, own_redis):
    victim, survivor = start(own_redis.url)

    async def active():
        return sum(row["active_requests"] for row in (await survivor.load()).values())

    async with client() as session:
        begun = []

        def endless(gateway, tenant):
            reply = stream(session, gateway, tenant, [user(prose(80))], 0, on_output=lambda: begun.append(tenant))
            return asyncio.create_task(reply)

        kept = endless(survivor, TENANTS[0])
        await eventually(lambda: begun)
        held_by_one = (await standing(survivor))["held"]
        lost = [endless(victim, tenant) for tenant in TENANTS]
        await eventually(lambda: len(begun) == 4)
        assert await active() == 4

        booked = own_redis.call("ZRANGE", "test:{fleet}:v1:leases", 0, -1)
        async with Traffic([survivor]) as traffic:
            await traffic.rounds(2)
            victim.kill()
            killed_at = time.monotonic()
            await eventually(lambda: len({*booked} & {*own_redis.call("HKEYS", "test:{fleet}:v1:bookings")}) == 1)
            freed_after = time.monotonic() - killed_at
            await traffic.rounds(2)

        async def only_the_survivors_stream_is_left():
            return (await active(), (await standing(survivor))["held"]) == (1, held_by_one)

        await eventually(only_the_survivors_stream_is_left)
        assert not kept.done() and "whole" not in {result.ending for result in await asyncio.gather(*lost)}
        kept.cancel()
    traffic.report(**{f"freed, with a lease of {LEASE} s, after": f"{freed_after:.2f} s"})
    traffic.assert_unharmed()
    assert freed_after <= LEASE or not LONG


async def test_a_rolling_restart_cuts_no_stream_and_loses_no_usage(start, own_redis):
    replicas = start(own_redis.url, env={"WARMGATE_DRAIN_DELAY": 1})
    async with Traffic(replicas) as traffic, client() as session:
        for replica in replicas * (3 if LONG else 1):
            await traffic.rounds(2)
            begun = asyncio.Event()
            outlasting = asyncio.create_task(stream(session, replica, "ant", [user("Go")], 60, on_output=begun.set))
            await begun.wait()
            replica.signal(signal.SIGTERM)
            traffic.draining.add(replica)
            assert (await outlasting).ending == "whole"
            assert await asyncio.to_thread(replica.wait) == 0
            await asyncio.to_thread(replica.start)
            traffic.draining.remove(replica)
        await traffic.rounds(2)
    sums, long_ones = await until_settled(replicas), 6 if LONG else 2
    traffic.report(counted=sums["requests"] - long_ones)
    traffic.assert_unharmed()
    served = traffic.endings["whole"] + long_ones
    assert (sums["requests"], sums["spent"]) == (served, cost_of(served) + 50 * long_ones)


async def test_usage_outlasts_a_sigterm_while_redis_is_away(start, stack, tmp_path):
    server = stack.enter_context(RedisServer(tmp_path))
    (gateway,) = start(server.url, 1)
    async with Traffic([gateway]) as traffic:
        await traffic.rounds(2)
        server.freeze()  # so the batches in flight will arrive, though their sender never learns it
        await until_metric([gateway], "redis_up", 0)
        await traffic.rounds(2)
    gateway.signal(signal.SIGTERM)
    assert gateway.wait() == 0
    (kept,) = gateway.directory.glob("data/usage-*/*.json")
    server.thaw()
    gateway.start()
    await eventually(lambda: not kept.exists(), "the replay")
    sums, served = await until_settled([gateway]), traffic.endings["whole"]
    traffic.report(counted=sums["requests"])
    assert (sums["requests"], sums["spent"]) == (served, cost_of(served))
