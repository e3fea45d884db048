"""What an operator sees of money when Redis evicts, freezes or is gone for good."""

import asyncio
import json
import re

import pytest

from tests.support.admin import chat, done, file_with
from tests.support.pools import UPSTREAM_KEY
from tests.support.processes import eventually
from tests.support.state import DOLLAR

SPEND_NEWS = "test:{fleet}:v1:spend"
TENANTS = [{"name": "acme", "keys": ["dummy-acme"], "budget": {"usd": 1, "period": "total"}}]


@pytest.fixture
def catalog(upstreams):
    catalog = file_with(upstreams("vllm", keys=[UPSTREAM_KEY]), tenants=TENANTS)
    catalog["models"][0]["price"] = {"input": 0, "output": 0, "per_request": 0.25}
    return catalog


async def test_an_evicting_redis_is_reported_and_a_frozen_one_serves_no_spent_tenant(own_redis, gateways, catalog):
    own_redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-ttl")
    env = {"WARMGATE_REDIS_URL": own_redis.url, "WARMGATE_REDIS_PREFIX": "test:", "WARMGATE_REDIS_TIMEOUT": 3}
    busy, idle = gateways.replicas(2, catalog, env=env)
    await eventually(lambda: "maxmemory-policy is volatile-ttl" in busy.logs())
    assert "Set it to noeviction" in (await done(busy, "GET", "/status"))["store_warning"]
    assert (await busy.metrics()).sum("warmgate_redis_evicting") == 1

    await eventually(lambda: own_redis.call("PUBSUB", "NUMSUB", SPEND_NEWS)[1] == 2, "both replicas to listen")
    with own_redis.client() as redis, redis.pubsub() as news:
        news.subscribe(SPEND_NEWS)
        await eventually(news.get_message, "the subscription")
        assert [(await chat(busy, "dummy-acme")).status for _ in range(5)] == [200] * 4 + [429]
        await eventually(lambda: (heard := news.get_message()) and json.loads(heard["data"])[-1] == str(DOLLAR))
    await done(idle, "GET", "/status")  # a round trip to Redis, behind the news
    own_redis.freeze()
    try:
        for reply in await asyncio.gather(*(chat(idle, "dummy-acme") for _ in range(3))):
            assert reply.code == (429, "insufficient_quota")
    finally:
        own_redis.thaw()
    await eventually(lambda: done(idle, "GET", "/load"))


@pytest.mark.parametrize("workers", [1, 2])
async def test_usage_that_nothing_can_store_ends_in_a_failure_that_says_how_much(own_redis, gateways, catalog, workers):
    catalog["tenants"] = [{"name": "acme", "keys": ["dummy-acme"]}]
    env = {"WARMGATE_REDIS_URL": own_redis.url, "WARMGATE_DATA_DIR": "/dev/full/data"}
    gateway = gateways(catalog, env=env, flags=["--workers", workers])
    await eventually(lambda: "is serving at" in gateway.logs(), "every worker")
    own_redis.call("CONFIG", "SET", "maxmemory", 1)
    assert [(await chat(gateway, "dummy-acme")).status for _ in range(6)] == [200] * 6
    assert await asyncio.to_thread(gateway.stop) == 1
    losses = re.findall(r"The usage of (\d+) requests, which cost \$([\d.]+), is lost", gateway.stderr())
    assert (sum(int(count) for count, _ in losses), sum(float(cost) for _, cost in losses)) == (6, 1.5)
