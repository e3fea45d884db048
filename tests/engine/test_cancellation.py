"""A request is cancelled at each of its awaits in turn, and leaves nothing behind in Redis or in its process.

The gateway runs in the test's own loop, since no client can time its leaving so finely.
"""

import asyncio
import gc
import io
import itertools
import types
from functools import partial

import aiohttp
import pytest
from msgspec import structs

from gateway import server
from gateway.catalog import loading
from gateway.endpoints import cooldown_policy
from gateway.settings import Settings
from gateway.telemetry.logs import LogWriter
from tests.support import scripts
from tests.support.gateways import Gateway, Reply
from tests.support.pools import Pool, prose, provider, user
from tests.support.processes import eventually
from tests.support.redis_servers import fresh_prefix
from tests.support.state import booking_request, offer
from tests.support.upstream import ANSWER

KEY = "dummy-key-of-the-tenant"
TENANT = {"name": "t", "keys": [KEY], "limits": {"concurrency": 1}, "budget": {"usd": 1000, "period": "total"}}
# Attempts so far, queued, settled: before any attempt, in the first, in the queue, in the second, and at the end.
STAGES = {(0, False, False), (1, False, False), (1, True, False), (2, False, False), (2, False, True)}


@types.coroutine
def cancelling(work, nth, woken, on_cancel):
    """Run `work`, and cancel its task in its `nth` wait: at the start, or when the wait is over but unheard of."""

    def cancel(task, _=None):
        on_cancel()
        task.cancel()

    resume = partial(work.send, None)
    for count in itertools.count():
        try:
            awaited = resume()
        except StopIteration as end:
            return end.value
        if count == nth and woken and awaited:
            awaited.add_done_callback(partial(cancel, asyncio.current_task()))
        elif count == nth:
            cancel(asyncio.current_task())
        try:
            yield awaited
            resume = partial(work.send, None)
        except BaseException as error:
            resume = partial(work.throw, error)


@pytest.fixture
async def rig(redis_server, tmp_path, monkeypatch):
    """The first endpoint always fails. The second has one slot."""
    monkeypatch.setattr(cooldown_policy, "for_failure", lambda *_: None)  # or only the first request would fail over
    endpoints = [{"max_concurrency": 1}, {"max_concurrency": 1, "priority": 1}]
    pool = Pool(
        "chat", provider(endpoints, "openai_compatible"), queue={"timeout": 60}, price={"input": 1, "output": 1}
    )
    config = Gateway(tmp_path, pool.catalog() | {"tenants": [TENANT]}).config
    terms = {"redis_url": redis_server.url, "redis_prefix": fresh_prefix(), "redis_timeout": 20, "max_loop_lag": 0}
    settings = Settings(_env_file=None, port=0, data_dir=tmp_path, lease_ttl=3600, **terms)  # no lease may hide a leak
    logs = LogWriter("error", io.BytesIO())
    with pool.upstreams[0], pool.upstreams[1]:
        pool.upstreams[0].always = scripts.fail(503)
        async with server.serving(settings, loading.load_file(config, {}), logs, running=server.Running()) as running:
            yield pool, running, settings.redis_prefix
    logs.close()


@pytest.mark.parametrize("woken", [False, True], ids=["waiting", "woken"])
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_nothing_is_left(rig, redis_server, streamed, woken):
    pool, running, prefix = rig
    engine = running.gateway.engine
    services, state = engine.services, engine.services.state
    fleet, tenants = state.fleet, state.tenants
    pool.upstreams[1].always = scripts.interrupted(2, 0.02) if streamed else None
    stages = set()

    class Canceller:
        nth = 0

        def applies_to(self, request):
            return True

        async def intercept(self, request, sink, proceed):
            def note_stage():
                is_settled = request.usage is not None
                stages.add((len(request.sent), any(services.queues.waiting.values()), is_settled))

            return await cancelling(proceed(request, sink), self.nth, woken, note_stage)

    engine.interceptors.append(canceller := Canceller())

    async def ask():
        async with aiohttp.ClientSession(headers={"x-api-key": KEY}) as session:
            body = pool.body([user(prose())], stream=streamed)
            async with session.post(f"{running.url}/v1/chat/completions", json=body) as response:
                return Reply(response.status, response.headers, await response.read())

    async def nothing_is_left():
        assert not (engine.active or any(services.queues.waiting.values()) or any(services.bookings.values()))
        assert not any(state.holdings()) and not services.bursts.leading
        load, balance = await fleet.load(), await tenants.balance("t", "tenant")
        assert not (
            any(load.active_requests.values()) or load.prefill_tokens or balance.held or balance.active_requests
        )
        names = ("{fleet}:v1:bookings", "{fleet}:v1:leases", "{fleet}:v1:tickets", "{t:t}:v1:holds", "{t:t}:v1:leases")
        assert not [name for name in names if redis_server.call("EXISTS", prefix + name)]
        return True

    async def is_cancelled_at(nth):
        canceller.nth = nth
        await fleet.book(booking_request("in the way", structs.replace(offer("x"), endpoint=pool.endpoints[1])))
        asking = asyncio.create_task(ask())

        async def is_over_or_queued():
            return asking.done() or (await fleet.load()).queues

        await eventually(is_over_or_queued, "a ticket")
        await fleet.free("in the way")
        (reply,) = await asyncio.gather(asking, return_exceptions=True)
        await eventually(nothing_is_left, f"the release of what await {nth} held", 10)
        if isinstance(reply, aiohttp.ClientError):
            return True
        assert (reply.text, reply.attempts) == (ANSWER, 2)
        return False

    for _ in range(20):  # the count of awaits varies with how the bytes arrive, so one pass can miss a stage
        nth = 0
        while await is_cancelled_at(nth):
            nth += 1
        if stages >= STAGES:
            break
    assert stages >= STAGES
    assert (await tenants.balance("t", "tenant")).spent["total"] > 0


@pytest.mark.parametrize("route", ["chat/completions", "messages", "responses"])
@pytest.mark.parametrize("kind", ["whole", "streamed", "abandoned"])
async def test_a_request_leaves_no_cycles(rig, route, kind):
    """Under load, a full collection may be a long way off, and a cycle would keep a body or a reply until then."""
    pool, running, _ = rig
    pool.upstreams[1].always = scripts.interrupted(2, 600) if kind == "abandoned" else None
    prompt = {"input": "Hello"} if route == "responses" else {"messages": [user("Hello")], "max_tokens": 99}
    body = {"model": "chat", "stream": kind != "whole"} | prompt
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        async with (
            aiohttp.ClientSession(headers={"x-api-key": KEY}) as session,
            session.post(f"{running.url}/v1/{route}", json=body) as response,
        ):
            assert response.status == 200
            await (response.content.readany() if kind == "abandoned" else response.read())
        await eventually(lambda: not (running.gateway.engine.active or running.gateway.connections.open))
        gc.collect()
        kinds = {type(one) for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    parts = ("gateway.engine.", "gateway.http.", "gateway.responses.", "providers.")
    assert [one for one in kinds if str(one.__module__).startswith(parts)] == []
