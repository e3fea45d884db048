"""Routing by KV memory, and holding cold requests, through two replicas."""

import asyncio

import pytest

from tests.support.engines import Engine
from tests.support.pools import follow_up, prose, provider, user
from tests.support.processes import eventually

REPLICAS = 2
LONG = 12_000  # characters: three such prompts do not fit in SMALL
SMALL = {"kv_cache_tokens": 8000}


def conversation(characters=LONG):
    return [user(prose(characters))]


async def story(pool, reply):
    return (await pool.gateway.admin("GET", f"/admin/v1/requests/{reply.headers['x-request-id']}")).json


async def until_waiting(pool, count):
    async def reached():
        return (await pool.gateway.admin("GET", "/admin/v1/load")).json["queues"][pool.model]["size"] == count

    await eventually(reached, f"{count} waiters")


@pytest.mark.pool(provider([SMALL, {"kv_cache_tokens": 24_000}]))
async def test_conversations_are_spread_by_capacity_and_counted_once(pool):
    firsts = [conversation(6000) for _ in range(8)]
    homes = [pool.served(await pool.chat(messages, via=n)) for n, messages in enumerate(firsts)]
    assert homes.count(0) == 2
    assert [pool.served(await pool.chat(follow_up(m), via=n + 1)) for n, m in enumerate(firsts)] == homes
    assert await pool.load("resident_tokens") == [pytest.approx(3000, rel=0.05), pytest.approx(9000, rel=0.05)]
    assert (await pool.load("kv_cache_tokens"), await pool.load("kv_cache_source")) == ([8000, 24_000], ["set"] * 2)
    page = (await pool.gateway.admin("GET", "/metrics")).body.decode()
    assert f'warmgate_endpoint_kv_cache_tokens{{endpoint="{pool.endpoints[0]}"}} 8000' in page
    assert f'warmgate_endpoint_resident_tokens{{endpoint="{pool.endpoints[1]}"}} 9' in page


@pytest.mark.pool(provider(type="openai"), queue={"max_hold": 30})
async def test_a_hosted_provider_is_not_counted(pool):
    assert (await pool.chat(conversation())).status == 200
    assert (await pool.load("resident_tokens"), await pool.load("kv_cache_tokens")) == ([0], [None])


@pytest.mark.pool(provider([SMALL]), queue={"max_hold": 1, "timeout": 0.05})
async def test_a_cold_request_is_held_and_then_goes_anyway_while_others_pass(pool):
    warm = conversation()
    assert (await pool.chat(warm)).status == 200
    async with pool.busy(1, characters=LONG):
        cold = asyncio.create_task(pool.chat(conversation(22_000), via=1))  # too much beside the one that runs
        await until_waiting(pool, 1)
        for messages in (conversation(1000), follow_up(warm), conversation(40_000)):  # small, warm, too large to fit
            reply = await pool.chat(messages, via=1)
            assert (reply.status, (await story(pool, reply))["timings"]["held_ms"]) == (200, 0)
        reply = await cold
    assert reply.status == 200 and (await story(pool, reply))["timings"]["held_ms"] >= 990


@pytest.mark.pool(
    provider([SMALL]), provider([{"kv_cache_tokens": 99_000}], target={"fallback_only": True}), queue={"max_hold": 5}
)
async def test_a_prompt_that_fits_only_in_a_fallback_is_not_held(pool):
    reply = await pool.chat(conversation(40_000))
    assert (pool.served(reply), (await story(pool, reply))["timings"]["held_ms"]) == (0, 0)


@pytest.mark.pool(provider([SMALL]), queue={"max_hold": 50, "max_size": 1})
async def test_a_full_queue_ends_a_hold_and_a_caller_that_leaves_frees_its_place(pool):
    async with pool.busy(2, characters=LONG):
        held = asyncio.create_task(pool.chat(conversation()))
        await until_waiting(pool, 1)
        assert (await pool.chat(conversation(), via=1)).status == 200
        held.cancel()
        await until_waiting(pool, 0)


@pytest.mark.pool(provider([SMALL, {}]), queue={"max_hold": 50})
async def test_an_endpoint_of_unknown_capacity_does_not_get_all_that_is_held(pool):
    async with pool.busy(4, characters=LONG):
        assert await pool.load("active_requests") == [2, 2]
        held = asyncio.create_task(pool.chat(conversation()))
        await until_waiting(pool, 1)
        held.cancel()
        await until_waiting(pool, 0)


@pytest.mark.pool(provider([SMALL, {}]), queue={"max_hold": 1})
async def test_an_endpoint_of_unknown_capacity_is_believed_to_keep_as_much_as_its_hits_show(pool):
    conversations = [conversation() for _ in range(5)]
    for messages in conversations:
        await pool.chat(messages, pin=1)
    for messages in conversations[:-1]:
        await story(pool, await pool.chat(follow_up(messages), pin=1))
    reply = await pool.chat(follow_up(conversations[-1]))  # the other endpoint would have evicted it
    record = await story(pool, reply)
    assert (pool.served(reply), record["timings"]["held_ms"]) == (1, 0) and record["cache"]["predicted_tokens"] > 2900


@pytest.mark.pool(provider([SMALL | {"max_concurrency": 1}]), queue={"max_hold": 50, "timeout": 0.1})
async def test_a_wait_for_a_slot_still_times_out(pool):
    async with pool.busy(1):
        reply = await pool.chat(conversation())
    assert (reply.status, reply.json["error"]["details"]["reason"]) == (503, "timeout")


@pytest.mark.pool(provider([SMALL]))
async def test_evictions_are_predicted_and_the_doctor_says_how_much_memory_is_missing(pool):
    conversations = [conversation() for _ in range(4)]
    for messages in conversations:
        await pool.chat(messages)
    for messages in conversations:
        pool.upstream.empty_cache()
        record = await story(pool, await pool.chat(follow_up(messages)))
        assert (record["cache"]["predicted_tokens"], record["cache"]["miss_reason"]) == (0, "evicted")

    async def advice():
        found = (await pool.gateway.admin("GET", f"/admin/v1/doctor?model={pool.model}")).json["advice"]
        return next((one for one in found if one["requests"] == 4), None)

    finding = await eventually(advice)
    assert "thrashing" in finding["finding"] and "max_hold" in finding["remedy"]
    assert 4000 <= finding["missing_kv_tokens"] <= 5000  # four of 3,000 tokens, where 8,000 fit


async def test_an_upstream_of_no_stated_type_is_recognized_by_its_metrics_once_it_has_loaded(gateways):
    with Engine() as engine:
        engine.page = (
            "vllm:num_requests_waiting 0\nvllm:num_requests_running 0\n"
            'vllm:cache_config_info{block_size="16",num_gpu_blocks="1000"} 1\n'
        )
        engine.is_loading = True
        gateway = gateways(flags=["--upstream", engine.url])
        await eventually(lambda: "/metrics" in engine.asked)
        engine.is_loading = False

        async def capacity():
            (row,) = (await gateway.load()).values()
            return row["kv_cache_tokens"] and (row["kv_cache_tokens"], row["kv_cache_source"])

        assert await eventually(capacity) == (16_000, "reported")
