"""Pools that are ranked from a sample, and prompts that many conversations share."""

from collections import Counter

import pytest

from tests.support.pools import follow_up, prose, provider, user

REPLICAS = 2


@pytest.mark.pool(provider(24))
async def test_conversations_spread_over_a_large_pool_and_each_stays_put(pool):
    openings = [[user(prose())] for _ in range(40)]
    first = [pool.served(await pool.chat(messages, via=n)) for n, messages in enumerate(openings)]
    later = [pool.served(await pool.chat(follow_up(messages), via=n + 1)) for n, messages in enumerate(openings)]
    assert first == later and len(set(first)) > 12


@pytest.mark.pool(provider([{"max_concurrency": 1}] * 20), provider([{"max_concurrency": 1}], priority=1))
async def test_every_slot_of_a_large_pool_is_found_before_the_next_tier_or_a_refusal(pool):
    async with pool.busy(20):
        assert await pool.load() == [1] * 20 + [0]
        assert pool.served(await pool.chat()) == 20


@pytest.mark.pool(provider(20), max_attempts=20)
async def test_failover_goes_beyond_the_sample(pool):
    for upstream in pool.upstreams[1:]:
        upstream.stop()
    assert {pool.served(await pool.chat(via=n)) for n in range(6)} == {0}


@pytest.mark.pool(provider(4))
async def test_a_popular_system_prompt_spreads_even_with_no_load(pool):
    system = {"role": "system", "content": prose(32_000)}
    served = Counter([pool.served(await pool.chat([system, user(prose(200))], via=n)) for n in range(200)])
    assert len(served) == 4 and max(served.values()) < 110
