"""The modes, priorities and limits that decide among endpoints, as two replicas see them together."""

import asyncio
import collections

import pytest

from tests.support import scripts
from tests.support.pools import follow_up, prose, provider, user
from tests.support.processes import eventually

REPLICAS = 2
every_mode = ["fixed_order", "load_balance", "cache_affinity"]


def in_modes(*providers, modes=every_mode, **fields):
    cases = [pytest.param(mode, marks=pytest.mark.pool(*providers, mode=mode, **fields)) for mode in modes]
    return pytest.mark.parametrize("_", cases)


def attempts_in_order(pool):
    """Make every upstream fail; the list fills with the keys that are tried."""
    tried = []

    async def note_and_fail(turn):
        tried.append(turn.seen.key)
        return await scripts.rate_limited(60)(turn)

    for upstream in pool.upstreams:
        upstream.always = note_and_fail
    return tried


@pytest.mark.pool(provider(3), mode="fixed_order")
async def test_fixed_order_ignores_load_and_affinity(pool):
    opening = [user(prose())]
    await pool.chat(opening, session_id="s", on=2)
    async with pool.busy(6):
        assert await pool.load() == [6, 0, 0]
        reply = await pool.chat(follow_up(opening), session_id="s")
    assert (pool.served(reply), reply.affinity) == (0, "none")


@pytest.mark.pool(provider(2), mode="load_balance")
async def test_load_balance_goes_to_the_least_loaded_and_ignores_affinity(pool):
    opening = [user(prose(20_000))]
    await pool.chat(opening, session_id="s", on=0)
    async with pool.busy(1, on=0):
        reply = await pool.chat(follow_up(opening), session_id="s", via=1)
    assert (pool.served(reply), reply.affinity) == (1, "none")


@in_modes(provider(3), modes=every_mode[1:])
async def test_idle_endpoints_all_get_work(pool, _):
    assert {pool.served(await pool.chat(via=index)) for index in range(45)} == {0, 1, 2}


@in_modes(provider(4), modes=every_mode[1:])
async def test_a_burst_through_two_replicas_is_spread_evenly(pool, _):
    async with pool.busy(24):
        assert await pool.load() == [6] * 4


@in_modes(provider([{"weight": 3}, {"weight": 1}]), modes=every_mode[1:])
async def test_load_follows_weight(pool, _):
    async with pool.busy(20):
        assert await pool.load() in ([14, 6], [15, 5], [16, 4])


@pytest.mark.pool(provider(2), mode="load_balance")
async def test_a_long_prompt_is_more_load_than_a_few_short_ones(pool):
    async with pool.busy(1, on=0, characters=100_000), pool.busy(3, on=1):
        assert pool.served(await pool.chat()) == 1


@in_modes(
    provider([{"api_key": "key-5"}], priority=1),
    provider(
        [
            {"priority": 1, "api_key": "key-4"},
            {"api_keys": [{"key": "key-3", "priority": 2}, "key-1", {"key": "key-2", "priority": 1}]},
        ]
    ),
    max_attempts=5,
)
async def test_priority_compares_provider_then_endpoint_then_key(pool, _):
    tried = attempts_in_order(pool)
    await pool.chat()
    assert tried == [f"key-{rank}" for rank in range(1, 6)]


@in_modes(
    provider([{"api_keys": [{"key": "key-3", "global_priority": 3}, {"key": "key-1", "global_priority": 1}]}]),
    provider([{"api_keys": [{"key": "key-2", "global_priority": 2}]}], priority=9),
    priority_mode="global_key",
)
async def test_global_key_priority_comes_before_the_providers(pool, _):
    tried = attempts_in_order(pool)
    await pool.chat()
    assert tried == ["key-1", "key-2", "key-3"]


@in_modes(provider([{"max_concurrency": 3}]), provider(priority=1))
async def test_a_lower_tier_gets_only_the_overflow(pool, _):
    async with pool.busy(5):
        assert await pool.load() == [3, 2]
    await pool.until_idle()
    assert pool.served(await pool.chat()) == 0


@pytest.mark.pool(provider([{"api_keys": ["key-a", "key-b", "key-c"]}], "openai"))
async def test_every_key_of_a_pool_is_used(pool):
    async with pool.busy(45):
        assert set(collections.Counter(seen.key for seen in pool.upstream.requests)) == {"key-a", "key-b", "key-c"}


@pytest.mark.pool(provider(2))
async def test_heavy_load_moves_a_conversation_and_light_load_does_not(pool):
    await pool.chat(session_id="s", on=0)
    async with pool.busy(2, on=0):
        assert pool.served(await pool.chat(session_id="s", via=1)) == 0
    async with pool.busy(6, on=0, characters=40_000):
        assert pool.served(await pool.chat(session_id="s", via=1)) == 1


@pytest.mark.parametrize(
    "_",
    [
        pytest.param("by choice", marks=pytest.mark.pool(provider([{"max_concurrency": 7}, {}], sticky=True))),
        pytest.param("hosted", marks=pytest.mark.pool(provider([{"max_concurrency": 7}, {}], "openai"))),
    ],
)
async def test_on_a_sticky_provider_only_a_limit_moves_a_conversation(pool, _):
    opening = [user(prose(80))]
    await pool.chat(opening, on=0)
    await pool.chat(session_id="s", on=0)
    async with pool.busy(6, on=0, characters=40_000):
        assert pool.served(await pool.chat(session_id="s", via=1)) == 0
        assert pool.served(await pool.chat(follow_up(opening), via=1)) == 0
        assert pool.served(await pool.chat()) == 1
        async with pool.busy(1, on=0):
            assert pool.served(await pool.chat(session_id="s")) == 1


async def fail_over_once(pool, messages, **fields):
    """Move a conversation to the second endpoint, and wait until the first takes new ones again."""
    pool.upstream.script(scripts.rate_limited(0.1))
    assert pool.served(await pool.chat(messages, **fields)) == 1

    async def back():
        return pool.served(await pool.chat(via=1)) == 0

    await eventually(back)
    await pool.until_idle()


@pytest.mark.pool(provider(), provider(priority=1))
@pytest.mark.parametrize("fields", [{}, {"session_id": "s"}], ids=["prefix", "session"])
async def test_a_conversation_that_failed_over_stays_where_it_is_warm(pool, fields):
    opening = [{"role": "system", "content": prose(8000)}, user(prose(400))]
    await fail_over_once(pool, opening, **fields)
    assert pool.served(await pool.chat(follow_up(opening), via=1, **fields)) == 1
    assert pool.served(await pool.chat([opening[0], user("A shared opening lifts nothing.")], via=1)) == 0


@pytest.mark.pool(provider(priority=1), provider(target={"fallback_only": True}))
async def test_a_fallback_serves_only_when_others_cannot_and_is_never_promoted(pool):
    async with pool.busy(8):
        assert await pool.load() == [8, 0]
    opening = [user(prose())]
    await fail_over_once(pool, opening, session_id="s")
    assert pool.served(await pool.chat(follow_up(opening), session_id="s")) == 0


@in_modes(provider([{"max_concurrency": 2}, {"max_concurrency": 3}]))
async def test_max_concurrency_holds_across_replicas(pool, _):
    gate = scripts.Gate()
    for upstream in pool.upstreams:
        upstream.always = gate
    tasks = [asyncio.create_task(pool.chat(via=index)) for index in range(20)]
    await eventually(lambda: gate.arrived + sum(task.done() for task in tasks) == 20)
    gate.release()
    refused = [reply for reply in await asyncio.gather(*tasks) if reply.status != 200]
    assert pool.counts() == [2, 3]
    assert [reply.code for reply in refused] == [(429, "all_overloaded")] * 15
    assert all(int(reply.headers["retry-after"]) >= 1 for reply in refused)


@pytest.mark.pool(provider([{"max_concurrency": 1}]))
async def test_a_slot_is_free_by_the_time_its_reply_has_ended(pool):
    for index in range(40):
        assert (await pool.chat(via=index, stream=index % 4 < 2)).status == 200


@pytest.mark.pool(provider([{"max_concurrency": 1}, {}]))
async def test_a_pin_is_obeyed_or_refused_but_never_rerouted(pool):
    assert [pool.served(await pool.chat(pin=0)) for _ in range(10)] == [0] * 10
    async with pool.busy(1, pin=0):
        reply = await pool.chat(pin=0, via=1)
    assert reply.code == (429, "pin_overloaded") and int(reply.headers["retry-after"]) >= 1
    for pin in ("absent/e0", "nonsense", pool.endpoints[0] + "/more"):
        assert (await pool.chat(headers={"x-warmgate-pin": pin})).code == (400, "pin_not_allowed")
    pool.upstream.always = scripts.fail(500)
    assert (await pool.chat(pin=0)).code == (502, "upstream_error")
    assert pool.counts()[1] == 0
