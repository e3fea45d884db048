"""Traffic splits and regions, through two replicas."""

import pytest

from tests.support.pools import follow_up, prose, provider, user
from tests.support.scripts import fail

REPLICAS = 2
ENV = {"WARMGATE_REGION": "eu"}


@pytest.mark.pool(provider(target={"weight": 1}), provider(target={"weight": 1}, priority=1), mode="load_balance")
async def test_a_conversation_keeps_its_side_on_any_replica_without_the_index(pool):
    sides = set()
    for _ in range(24):
        messages = [user(prose(200))]
        sides.add(side := pool.served(await pool.chat(messages)))
        assert pool.served(await pool.chat(follow_up(messages), via=1)) == side
    assert sides == {0, 1}


@pytest.mark.pool(provider(2, target={"weight": 1}), provider(target={"weight": 0}))
async def test_failover_crosses_the_split_only_when_a_side_has_nothing_left(pool):
    assert pool.served(await pool.chat()) < 2
    for upstream in pool.upstreams[:2]:
        upstream.always = fail(503)
    reply = await pool.chat()
    assert (pool.served(reply), reply.attempts) == (2, 3)


@pytest.mark.pool(provider([{"region": "us"}, {"region": "eu", "max_concurrency": 2}]))
async def test_the_replicas_own_region_goes_first_until_it_is_full(pool):
    assert {pool.served(await pool.chat()) for _ in range(8)} == {1}
    async with pool.busy(2):
        assert pool.served(await pool.chat()) == 0
