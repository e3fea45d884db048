"""Redis breaks under steady traffic. Each tenant is at its concurrency limit, so one stale slot would be a 429."""

import asyncio
import signal

import pytest

from tests.faults.rig import (
    CHAT,
    LONG,
    PER_TENANT,
    Traffic,
    cost_of,
    key_of,
    standing,
    until_metric,
    until_settled,
)
from tests.support.pools import user
from tests.support.processes import eventually
from tests.support.redis_servers import RedisServer
from tests.support.redis_topologies import Cluster, Sentinels, role

AWAY = 12 if LONG else 2  # rounds of traffic; the long form outlasts the leases


@pytest.fixture
def survive(start):
    async def survive(url, fault, *, exact_spend):
        replicas = start(url, concurrency=2 * PER_TENANT)
        await until_metric(replicas, "processes", 2)
        async with Traffic(replicas) as traffic:
            await traffic.rounds(2)
            await fault(traffic, replicas)
            await until_metric(replicas, "redis_up", 1)
            await traffic.rounds(AWAY)
        sums, served = await until_settled(replicas), traffic.endings["whole"]
        traffic.report(counted=sums["requests"], **{"spend, in requests": sums["spent"] / cost_of(1)})
        traffic.assert_unharmed()
        assert sums["cost"] == cost_of(sums["requests"]) and sums["spent"] <= cost_of(served)
        assert sums["requests"] == served
        assert sums["spent"] == cost_of(served) or not exact_spend  # a floor may stand in for the spend that was lost
        return replicas

    return survive


async def test_frozen(survive, own_redis):
    async def fault(traffic, replicas):
        own_redis.freeze()
        await until_metric(replicas, "redis_up", 0)
        await traffic.rounds(AWAY)
        assert (await replicas[0].metrics()).sum("warmgate_usage_waiting") > 0
        own_redis.thaw()

    await survive(own_redis.url, fault, exact_spend=True)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "restarted"])
async def test_ended_with_an_append_only_file(survive, stack, tmp_path, ending):
    server = stack.enter_context(RedisServer(tmp_path, "--appendonly", "yes"))

    async def fault(traffic, replicas):
        server.signal(ending)
        await traffic.rounds(AWAY)
        await asyncio.to_thread(server.restart)

    await survive(server.url, fault, exact_spend=True)


async def test_full(survive, own_redis):
    async def fault(traffic, replicas):
        own_redis.call("CONFIG", "SET", "maxmemory", 1)
        await traffic.rounds(AWAY)
        assert (await replicas[0].metrics()).sum("warmgate_redis_refusals") > 0
        own_redis.call("CONFIG", "SET", "maxmemory", 0)

    await survive(own_redis.url, fault, exact_spend=True)


@pytest.mark.parametrize("how", ["kill", "freeze", "planned"] if LONG else ["kill", "planned"])
async def test_sentinel_failover(survive, stack, tmp_path, how):
    group = stack.enter_context(Sentinels(tmp_path))
    primary, replica = group.servers

    async def fault(traffic, replicas):
        await asyncio.to_thread(group.fail_over if how == "planned" else getattr(primary, how))
        await eventually(lambda: role(replica) == "master", "the promotion", 60)
        await eventually(lambda: all("is back" in one.stdout() for one in replicas), "the move to it", 60)

    await survive(group.url, fault, exact_spend=False)


@pytest.mark.parametrize("how", ["kill", "freeze"] if LONG else ["kill"])
async def test_a_cluster_shards_failover(survive, stack, tmp_path, how):
    cluster = stack.enter_context(Cluster(tmp_path))
    primary = cluster.owner("{fleet}")
    replica = cluster.add_replica(primary)

    async def fault(traffic, replicas):
        getattr(primary, how)()
        await eventually(lambda: role(replica) == "master", "the promotion", 60)

    await survive(cluster.url, fault, exact_spend=False)


async def test_emptied(start, own_redis):
    replicas = first, second = start(own_redis.url)
    body = {"model": "chat", "messages": [user("Hello")], "stream": True, "user": "1", "max_tokens": 1}

    async def tenant(name, **terms):
        assert (await first.admin("PUT", f"/admin/v1/tenants/{name}", terms)).status == 201
        return (await first.admin("POST", f"/admin/v1/tenants/{name}/keys", {})).json

    spent, barred = await tenant("spent", budget={"usd": 0.0001, "period": "total"}), await tenant("barred", models="x")
    revoked = await tenant("revoked")
    await first.admin("DELETE", f"/admin/v1/tenants/revoked/keys/{revoked['id']}")
    assert (await first.post(CHAT, body, key=spent["key"])).status == 200

    async def nobody_has_more():
        for replica in replicas:
            assert (await replica.post(CHAT, body, key=spent["key"])).code == (429, "insufficient_quota")
            assert (await replica.post(CHAT, body, key=barred["key"])).code == (403, "model_not_allowed")
            assert (await replica.post(CHAT, body, key=revoked["key"])).code == (401, "invalid_api_key")
            assert (await replica.post(CHAT, body, key="anyone")).code == (401, "invalid_api_key")
        return True

    await until_metric(replicas, "catalog_revision", (await first.metrics()).sum("warmgate_catalog_revision"))
    await nobody_has_more()
    async with Traffic(replicas) as traffic:
        await traffic.rounds(3)
        before = await standing(first)
        await traffic.rounds(2)
        own_redis.call("FLUSHALL")
        await nobody_has_more()
        await until_metric(replicas, "catalog_lost", 1)
        assert sum([(await replica.metrics()).sum("warmgate_spend_restored") for replica in replicas]) > 0
        assert (await first.admin("POST", "/admin/v1/restore", {})).status == 200
        await until_metric(replicas, "catalog_lost", 0)
        await traffic.rounds(AWAY)
    await nobody_has_more()
    sums, served = await until_settled(replicas), traffic.endings["whole"]
    traffic.report(counted=sums["requests"], **{"spend, in requests": sums["spent"] / cost_of(1)})
    assert set(traffic.endings) == {"whole"} and (traffic.longest_delay <= 1 or not LONG)
    assert before["spent"] <= sums["spent"] <= cost_of(served)
    assert (await second.post(CHAT, body, key=key_of("ant"))).status == 200
