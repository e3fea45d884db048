"""Waiting for a slot, through two replicas."""

import asyncio
import itertools
import signal
from collections import Counter

import pytest

from tests.support import scripts
from tests.support.disaggregated import FIELDS, Workers
from tests.support.gateways import IN_PROCESS
from tests.support.pools import Pool, follow_up, prose, provider, user
from tests.support.processes import eventually

REPLICAS = 2
KEYS = {name: f"dummy-key-of-{name}" for name in ("a", "b", "vip")}
CATALOG = {"tenants": [{"name": name, "keys": [key], "urgency": 5 * (name == "vip")} for name, key in KEYS.items()]}
ONE_SLOT = {"max_concurrency": 1}
PATIENT = {"timeout": 50}


async def depth(pool, via=0):
    return (await pool.replicas[via].admin("GET", "/admin/v1/load")).json["queues"][pool.model]


async def until_waiting(pool, count, via=0):
    async def reached():
        return (await depth(pool, via))["size"] == count

    await eventually(reached, f"{count} waiters")


async def join(pool, name="waiter", messages=None, **options):
    """Start a request, and return its task once it is in the queue."""
    before = (await depth(pool))["size"]
    task = asyncio.create_task(pool.chat(messages or [user(name)], **options))
    await until_waiting(pool, before + 1)
    return task


def prompts(upstream):
    return [seen.body["messages"][0]["content"] for seen in upstream.requests]


def rejection(reply):
    assert reply.code == (503, "queue_rejected")
    assert reply.headers["retry-after"]
    return reply.json["error"]["details"]


@pytest.mark.pool(provider([{"max_concurrency": 2}] * 2), queue={"max_size": 24, "timeout": 50})
async def test_a_flood_through_one_replica_leaves_an_equal_tenant_its_share(pool, record_property):
    served, refused, turns = [], Counter(), itertools.count()

    async def slow(turn):
        """Never answers faster than the clients can ask again, so the pool stays full on a slow machine too."""
        mine = next(turns)
        while len(served) < mine:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.01)
        return await turn.answer()

    for upstream in pool.upstreams:
        upstream.always = slow

    async def client(tenant, via):
        while len(served) < 200:
            reply = await pool.chat(via=via, key=KEYS[tenant])
            if reply.status == 200:
                served.append(tenant)
            else:
                refused[tenant, rejection(reply)["reason"]] += 1
                await asyncio.sleep(0.3)

    flood = [asyncio.create_task(client("a", 0)) for _ in range(60)]
    await eventually(lambda: refused, "a full queue")
    start = len(served)
    await asyncio.gather(*flood, *(client("b", 1) for _ in range(8)))
    counted = served[start:200]
    record_property("share", counted.count("b") / len(counted))
    assert len(counted) > 100
    assert 0.4 <= counted.count("b") / len(counted) <= 0.6
    assert {tenant for tenant, _ in refused} == {"a"}


@pytest.mark.pool(provider([ONE_SLOT]), queue=PATIENT)
async def test_higher_urgency_overtakes_and_no_header_raises_it(pool):
    async with pool.busy(1):
        tasks = [
            await join(pool, "batch", headers={"x-warmgate-urgency": "-1"}),
            await join(pool, "first", via=1),
            await join(pool, "pushy", headers={"x-warmgate-urgency": "9"}),
            await join(pool, "vip", via=1, key=KEYS["vip"]),
        ]
        assert (await pool.chat(headers={"x-warmgate-urgency": "high"})).code == (400, "bad_request")
    assert [reply.status for reply in await asyncio.gather(*tasks)] == [200] * 4
    assert prompts(pool.upstream)[1:] == ["vip", "first", "pushy", "batch"]


@pytest.mark.pool(provider([ONE_SLOT]), queue=PATIENT)
async def test_a_wait_is_reported(pool):
    async with pool.busy(1):
        task = await join(pool, via=1)
        shown = await depth(pool)
        assert shown["bytes"] > 0
        assert shown["max_size"] == 1000
        assert (await pool.replicas[1].metrics()).sum("warmgate_queue_waiting", model=pool.model) == 1
    line = await pool.replicas[1].logged(await task)
    assert line["queue_depth"] == 1
    assert 0 < line["queue_ms"] <= line["duration_ms"]
    metrics = await pool.replicas[1].metrics()
    assert metrics.sum("warmgate_queue_waiting", model=pool.model) == 0
    assert metrics.sum("warmgate_queue_wait_seconds_count", model=pool.model) == 1


@pytest.mark.pool(provider([ONE_SLOT]), queue={"max_size": 1, "max_bytes": 2000, "timeout": 50})
async def test_a_full_queue_sheds_negative_urgency_then_refuses(pool):
    async with pool.busy(1):
        assert rejection(await pool.chat([user(prose(3000))])) == {"reason": "max_bytes", "current": 0, "limit": 2000}
        batch = await join(pool, headers={"x-warmgate-urgency": "-1"})
        normal = asyncio.create_task(pool.chat(via=1))
        assert rejection(await batch) == {"reason": "shed", "current": 1, "limit": 1}
        assert rejection(await pool.chat()) == {"reason": "max_size", "current": 1, "limit": 1}
    assert (await normal).status == 200
    assert (await pool.gateway.metrics()).sum("warmgate_queue_rejections_total", model=pool.model) == 3


@pytest.mark.pool(provider([ONE_SLOT]), queue={"timeout": 0.2})
async def test_a_wait_times_out(pool):
    async with pool.busy(1):
        details = rejection(await pool.chat(stream=True))
        assert (details["reason"], details["limit"]) == ("timeout", 0.2)
        await until_waiting(pool, 0)


@pytest.mark.pool(provider([ONE_SLOT]), queue=PATIENT)
async def test_a_caller_that_leaves_frees_its_place(pool):
    async with pool.busy(1):
        leaves, stays = await join(pool, "leaves"), await join(pool, "stays", via=1)
        leaves.cancel()
        await until_waiting(pool, 1)
    assert (await stays).status == 200
    assert prompts(pool.upstream)[1:] == ["stays"]


@pytest.mark.pool(provider([ONE_SLOT] * 2), queue={"max_size": 1, "timeout": 50})
async def test_a_pinned_request_waits_for_its_endpoint_alone(pool):
    async with pool.busy(1, pin=0):
        pinned = await join(pool, pin=0)
        assert (await pool.chat(pin=0)).code == (429, "pin_overloaded")
        assert pool.served(await pool.chat()) == 1
    assert pool.served(await pinned) == 0


@pytest.mark.pool(provider([ONE_SLOT]), queue=PATIENT)
async def test_a_waiter_looks_its_keys_up_again_and_holds_no_follower_up(pool):
    messages = [user(prose())]
    async with pool.busy(1):
        tasks = [await join(pool, messages=messages), await join(pool, messages=follow_up(messages))]
    assert [reply.affinity for reply in await asyncio.gather(*tasks)] == ["none", "prefix"]


@pytest.mark.pool(provider([ONE_SLOT] * 2), queue=PATIENT, mode="fixed_order")
async def test_a_failover_waits_too(pool):
    async with pool.busy(1, pin=1):
        pool.upstreams[0].script(scripts.fail(503))
        task = await join(pool)
    reply = await task
    assert (pool.served(reply), reply.attempts) == (1, 2)


@pytest.fixture
def lone():
    pool = Pool("lone", provider([ONE_SLOT]), queue=PATIENT)
    with pool.upstream:
        yield pool


async def test_a_waiter_follows_the_catalog(lone, gateways):
    tenants = CATALOG["tenants"]
    lone.replicas = [gateways(lone.catalog() | CATALOG, key=KEYS["a"], env={"WARMGATE_REDIS_URL": IN_PROCESS})]
    async with lone.busy(1):
        revoked, served = await join(lone, key=KEYS["b"]), await join(lone)
        lone.gateway.write_catalog(lone.catalog() | {"tenants": tenants[:1]})
        lone.gateway.signal(signal.SIGHUP)
        assert (await revoked).code == (401, "invalid_api_key")
        lone.providers[0]["endpoints"][0]["max_concurrency"] = 2
        lone.gateway.write_catalog(lone.catalog() | {"tenants": tenants[:1]})
        lone.gateway.signal(signal.SIGHUP)
        assert (await served).status == 200


async def test_replicas_that_die_or_drain_hold_nothing_up(lone, gateways):
    replicas = lone.replicas = gateways.replicas(3, lone.catalog(), env={"WARMGATE_DRAIN_TIMEOUT": 1})
    async with lone.busy(1):
        killed, drained, served = [await join(lone, via=via) for via in (1, 2, 0)]
        replicas[1].kill()
        replicas[2].signal(signal.SIGTERM)
        assert rejection(await drained)["reason"] == "draining"
        await asyncio.gather(killed, return_exceptions=True)
    assert (await served).status == 200
    assert await asyncio.to_thread(replicas[2].wait, 20) == 0


async def test_the_queue_outlives_redis(own_redis, lone, gateways):
    lone.replicas = [gateways(lone.catalog(), env={"WARMGATE_REDIS_URL": own_redis.url})]

    async def waiting(count):
        async def reached():
            return (await lone.gateway.metrics()).sum("warmgate_queue_waiting") == count

        await eventually(reached)

    async with lone.busy(1):
        before = await join(lone)
        own_redis.kill()
        during = asyncio.create_task(lone.chat())
        await waiting(2)
    assert [reply.status for reply in await asyncio.gather(before, during)] == [200, 200]

    async with lone.busy(1):
        during = asyncio.create_task(lone.chat())
        await waiting(1)
        own_redis.start()

        async def is_shared():
            reply = await lone.gateway.admin("GET", "/admin/v1/load")
            return reply.status == 200 and reply.json["queues"]["lone"]["size"] == 1

        await eventually(is_shared)
    assert (await during).status == 200


async def test_polling_covers_for_a_redis_user_that_may_not_publish(own_redis, lone, gateways):
    own_redis.call("ACL", "SETUSER", "default", "resetchannels")
    lone.replicas = gateways.replicas(2, lone.catalog(), env={"WARMGATE_REDIS_URL": own_redis.url})
    async with lone.busy(1):
        task = await join(lone, via=1)
    assert (await task).status == 200


async def test_a_waiter_for_a_prefill_worker_takes_one_that_the_catalog_adds(gateways):
    roles = [{"role": "prefill"} | ONE_SLOT, {"role": "decode"}, {"role": "prefill", "state": "disabled"}]
    pool = Pool("m", provider(roles, "sglang", upstream={"allow": FIELDS}), handler="disaggregated", queue=PATIENT)
    with pool.upstreams[0], pool.upstreams[1], pool.upstreams[2]:
        pool.replicas = gateways.replicas(2, pool.catalog())
        pool.upstream.script(gate := scripts.Gate(Workers(pool).sglang_prefill))
        first = asyncio.create_task(pool.chat())
        await eventually(lambda: gate.arrived)
        waiter = await join(pool, via=1)
        await pool.gateway.admin("POST", f"/admin/v1/endpoints/{pool.endpoints[2]}/enable")
        assert (await waiter).headers["x-warmgate-prefill-endpoint"] == pool.endpoints[2]
        gate.release()
        assert (await first).status == 200
