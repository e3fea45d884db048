"""Every way that a request can end releases what it booked, exactly once."""

import asyncio
import contextlib
import json
import random

import pytest

from tests.support import scripts
from tests.support.pools import Pool, prose, provider, user
from tests.support.processes import eventually
from tests.support.upstream import ANSWER, MODEL, OPENING, chunk

REPLICAS = 2


async def hang_up(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_load_is_booked_at_dispatch_and_its_prefill_released_at_first_output(pool):
    before_output, before_end = scripts.Gate(), scripts.Gate()

    def paused(turn):
        events = turn.events()
        yield from (next(events), before_output, next(events), before_end)
        yield from events

    pool.upstream.script(scripts.edited_stream(paused))
    request = asyncio.create_task(pool.chat([user(prose(40_000))], via=1, stream=True))
    await eventually(lambda: before_output.arrived)
    assert await pool.load() == [1]
    assert 5000 < (await pool.load("prefill_tokens"))[0] < 20_000
    before_output.release()
    await pool.until_load([0], "prefill_tokens")
    assert await pool.load() == [1]
    before_end.release()
    assert (await request).text == ANSWER


@pytest.mark.pool(provider(2), mode="fixed_order")
async def test_a_failover_moves_the_booking(pool):
    gate = scripts.Gate()
    pool.upstreams[0].script(scripts.fail(500))
    pool.upstreams[1].script(gate)
    request = asyncio.create_task(pool.chat(stream=True))
    await eventually(lambda: gate.arrived)
    assert await pool.load() == [0, 1]
    gate.release()
    await request


MOMENTS = {
    "before headers, not streamed": (False, scripts.hang),
    "before headers": (True, scripts.hang),
    "before output": (True, scripts.stream(OPENING, scripts.hang)),
    "during output": (True, scripts.interrupted(3, scripts.hang)),
}


@pytest.mark.parametrize(("streamed", "script"), MOMENTS.values(), ids=list(MOMENTS))
async def test_fifty_clients_hang_up(pool, streamed, script):
    # The requests that stay would hide neither a leak nor a second release.
    async with pool.busy(3):
        pool.upstream.always = script
        tasks = [asyncio.create_task(pool.chat(via=index, stream=streamed)) for index in range(50)]
        await eventually(lambda: pool.upstream.active == 53)
        assert await pool.load() == [53]
        await hang_up(tasks)
        await eventually(lambda: sum(seen.cancelled for seen in pool.upstream.requests) == 50)
        await pool.until_load([3])
        assert not any(await pool.load("cooling_seconds"))
    assert pool.counts() == [53]


async def test_a_client_that_stopped_reading_hangs_up(pool):
    flood = chunk({"content": "x" * 500_000})
    pool.upstream.script(scripts.stream(OPENING, *[flood] * 400))
    async with pool.open() as response:
        await response.content.readany()
        await asyncio.sleep(0.3)
        assert not pool.upstream.last.ended, "the gateway read on, into memory, while its client did not"
    await eventually(lambda: pool.upstream.last.cancelled)


async def test_callers_that_share_a_request_id_do_not_share_a_booking(pool):
    async with pool.busy(4, headers={"x-request-id": "same"}):
        assert (await pool.chat(headers={"x-request-id": "same"})).status == 200
        await pool.until_load([4])


@pytest.mark.pool(provider([{"max_concurrency": 12}] * 3, timeouts={"first_output": 1, "idle": 1, "total": 2}))
async def test_any_mix_of_finished_failed_and_abandoned_requests_leaves_nothing_booked(pool):
    chance = random.Random(2)
    faults = [scripts.fail(400), scripts.fail(500), scripts.reset, scripts.hang, scripts.truncated(3)]
    faults += [scripts.stream(OPENING), scripts.interrupted(3, scripts.reset), scripts.interrupted(3, scripts.hang)]
    for upstream in pool.upstreams:
        upstream.script(*(chance.choice([None] * 8 + faults) for _ in range(300)))

    async def client(plans):
        statuses = []
        for via, streamed, patience in plans:
            with contextlib.suppress(TimeoutError):
                reply = await asyncio.wait_for(pool.chat(via=via, stream=streamed), patience)
                statuses.append(reply.status)
        return statuses

    def plan():
        return chance.randrange(2), chance.random() < 0.7, chance.choice([0.002, 0.005, 0.01, 0.03, 0.1, 0.5])

    results = await asyncio.gather(*(client([plan() for _ in range(10)]) for _ in range(20)))
    assert 500 not in {status for statuses in results for status in statuses}
    assert any(seen.cancelled for upstream in pool.upstreams for seen in upstream.requests)
    await pool.until_idle()
    await eventually(lambda: not any(upstream.active for upstream in pool.upstreams))


async def test_a_client_that_leaves_during_its_upload_books_nothing(pool):
    body = json.dumps(pool.body()).encode()
    _, writer = await asyncio.open_connection("127.0.0.1", pool.gateway.port)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (len(body) + 1)
    writer.write(head + body)
    await writer.drain()
    writer.close()
    await writer.wait_closed()
    assert (await pool.chat()).status == 200
    assert pool.counts() == [1]


async def test_models_share_an_endpoints_limit_and_a_lease_outlives_only_a_living_owner(gateways):
    pool = Pool("first", provider([{"max_concurrency": 3}]))
    catalog = pool.catalog()
    catalog["models"].append({"name": MODEL, "targets": [{"provider": pool.providers[0]["name"]}]})
    with pool.upstream:
        pool.replicas = gateways.replicas(2, catalog, env={"WARMGATE_LEASE_TTL": 2})
        pool.upstream.script(*[scripts.interrupted(2, scripts.hang)] * 3)
        tasks = [asyncio.create_task(pool.chat(via=via, stream=True)) for via in (0, 1, 1)]
        await eventually(lambda: pool.upstream.active == 3)
        assert (await pool.chat(model=MODEL)).code == (429, "all_overloaded")

        pool.replicas[1].kill()
        await pool.until_load([1])
        await asyncio.sleep(1)  # by now the survivor's booking is older than a lease too
        assert await pool.load() == [1]
        assert (await pool.chat(model=MODEL)).status == 200
        await hang_up(tasks)
