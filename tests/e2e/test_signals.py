"""Health, metrics, slowness and self-correction, through two replicas."""

import asyncio
import contextlib

import pytest

from tests.support.engines import Engine
from tests.support.pools import follow_up, prose, user
from tests.support.processes import eventually
from tests.support.scripts import Gate
from tests.support.upstream import MODEL, Upstream

FAST = {"poll_interval": 0.05}
# Each test has a provider and a model of its own, with two servers.
FLEETS = {
    "vllm": FAST,
    "sglang": FAST | {"type": "sglang"},
    "llamacpp": FAST | {"type": "llamacpp"},
    "own": FAST,
    "sick": FAST,
    "garbage": FAST,
    "bare": FAST,
    "restart": FAST,
    "off": {"poll_interval": 0},
    "default": {},
    "slow": {"poll_interval": 0, "sticky": True},
    "forgetful": {"poll_interval": 0, "sticky": True},
}


class Fleet:
    def __init__(self, name, stack):
        kind = FLEETS[name].get("type", "vllm")
        self.name, self.replicas = name, []
        self.servers = [stack.enter_context((Upstream if name == "bare" else Engine)(kind)) for _ in range(2)]
        endpoints = [{"name": f"e{n}", "url": server.url} for n, server in enumerate(self.servers)]
        self.provider = {"name": name, "type": kind, "endpoints": endpoints} | FLEETS[name]
        self.model = {"name": name, "targets": [{"provider": name, "model": MODEL}]}

    async def chat(self, messages=None, *, via=0, pin=None):
        body = {"model": self.name, "messages": messages or [user(prose())], "stream": True}
        headers = {} if pin is None else {"x-warmgate-pin": f"{self.name}/e{pin}"}
        reply = await self.replicas[via].post("/v1/chat/completions", body, headers=headers)
        assert reply.status == 200, reply
        return int(reply.endpoint[-1]), reply.affinity

    async def start(self, characters=3000):
        """Start a conversation on the first server, and return its next turn."""
        await self.chat(messages := [user(prose(characters))], pin=0)
        return follow_up(messages)

    async def places(self, count=8, via=None):
        return {(await self.chat(via=n % 2 if via is None else via))[0] for n in range(count)}

    async def row(self, via=0):
        return (await self.replicas[via].load())[f"{self.name}/e0"]

    async def until(self, replicas=(0, 1), **expected):
        async def reached():
            for via in replicas:
                signals = (await self.row(via))["signals"]
                assert {name: signals[name] for name in expected} == expected
            return True

        await eventually(reached)

    async def metric(self, name, **labels):
        return (await self.replicas[0].metrics()).sum(f"warmgate_{name}", endpoint=f"{self.name}/e0", **labels)


def catalog_of(fleets, **routing):
    return {"providers": [f.provider for f in fleets], "models": [f.model for f in fleets], "routing": routing}


@pytest.fixture(scope="module")
def fleets(module_gateways):
    with contextlib.ExitStack() as stack:
        fleets = {name: Fleet(name, stack) for name in FLEETS}
        replicas = module_gateways.replicas(2, catalog_of(fleets.values(), slow_after=1))
        for fleet in fleets.values():
            fleet.replicas = replicas
        yield fleets


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
async def test_load_sent_by_others_counts(fleets, kind):
    fleet = fleets[kind]
    fleet.servers[0].strangers = 5
    await fleet.until(waiting_requests=5, foreign_requests=5, healthy=True)
    assert await fleet.places() == {1}
    assert await fleet.metric("endpoint_foreign_requests") == 5
    assert ("/health" in fleet.servers[0].asked) == (kind != "sglang")  # there it would run a generation


async def test_another_replicas_requests_are_not_foreign(fleets):
    fleet = fleets["own"]
    gate = fleet.servers[0].always = Gate()
    fleet.servers[0].strangers = 1
    requests = asyncio.gather(*(fleet.chat(via=1, pin=0) for _ in range(3)))
    await fleet.until(running_requests=3, foreign_requests=1)
    gate.release()
    await requests


async def test_poor_health_turns_new_conversations_away_and_erases_no_binding(fleets):
    fleet = fleets["sick"]
    short, long = await fleet.start(), await fleet.start(40_000)
    fleet.servers[0].health = 503
    await fleet.until(healthy=False)
    assert await fleet.places() == {1}
    assert await fleet.chat(long) == (0, "prefix")
    fleet.servers[0].health = 200
    await fleet.until(healthy=True)
    assert await fleet.chat(short, via=1) == (0, "prefix")


async def test_garbage_is_counted_and_what_was_read_before_goes_stale(fleets):
    fleet = fleets["garbage"]
    fleet.servers[0].strangers = 50
    await fleet.until(foreign_requests=50)
    fleet.servers[0].page = "vllm:num_requests_waiting NaN\n"
    await fleet.until(waiting_requests=None, healthy=True)
    assert await fleet.metric("endpoint_garbage_pages_total") > 0
    assert await fleet.places(24) == {0, 1}


async def test_a_server_with_neither_route_is_unknown_until_it_stops_answering(fleets):
    fleet = fleets["bare"]
    await eventually(lambda: {"/health", "/metrics"} <= {seen.path for seen in fleet.servers[0].probes})
    await fleet.until(healthy=True, waiting_requests=None, garbage_pages=0)
    fleet.servers[0].stop()
    await fleet.until(healthy=False)


async def test_polling_is_on_by_default_and_can_be_turned_off(fleets):
    await fleets["default"].until(waiting_requests=0)
    assert fleets["off"].servers[0].asked == []


async def test_every_replica_sees_a_restart_in_the_metrics(fleets):
    fleet = fleets["restart"]
    server, conversation = fleet.servers[0], await fleet.start()
    for marker in (1, 2, 0):  # each replica has asked again since the conversation began
        server.strangers = marker
        await fleet.until(waiting_requests=marker)
    server.reported.clear()
    await fleet.until(cache_restarts=1)
    assert (await fleet.chat(conversation, via=1))[1] == "none"
    assert await fleet.chat(await fleet.start()) == (0, "prefix")


async def test_a_slow_endpoint_loses_even_sticky_conversations_and_wins_traffic_back(fleets):
    fleet = fleets["slow"]
    moved, kept = await fleet.start(200_000), await fleet.start()
    for _ in range(10):
        await fleet.chat(pin=1)

    async def dawdle(turn):
        await asyncio.sleep(2)
        return await turn.answer()

    fleet.servers[0].always = dawdle
    await asyncio.gather(*(fleet.chat(pin=0) for _ in range(5)))
    fleet.servers[0].always = None
    await fleet.until([0], slow=True)
    assert (await fleet.chat(moved))[0] == 1
    await fleet.until([0], slow=False)
    assert await fleet.chat(kept) == (0, "prefix")
    assert await fleet.chat(follow_up(moved)) == (1, "prefix")


async def lose_the_cache(fleet):
    """Return a conversation that the first server has lost, after others have shown that it has."""
    await fleet.chat(await fleet.start(2000))
    oldest = await fleet.start(8000)
    await asyncio.sleep(1)
    conversations = [await fleet.start(8000) for _ in range(3)]
    await asyncio.sleep(1)
    fleet.servers[0].forget()
    for conversation in conversations:
        assert await fleet.chat(conversation) == (0, "prefix")
    return oldest


async def test_a_withdrawn_prediction_pins_nothing_and_books_its_full_prefill(fleets):
    fleet = fleets["forgetful"]
    conversation = await lose_the_cache(fleet)
    assert await fleet.metric("cache_predictions_total", verdict="miss") == 3
    gate = fleet.servers[0].always = Gate()
    request = asyncio.create_task(fleet.chat(conversation, pin=0))
    await eventually(lambda: gate.arrived)
    assert (await fleet.row())["prefill_tokens"] > 2000
    gate.release()
    assert await request == (0, "none")


async def test_self_correction_can_be_turned_off(gateways):
    with contextlib.ExitStack() as stack:
        fleet = Fleet("forgetful", stack)
        fleet.replicas = [gateways(catalog_of([fleet], self_correct=False))]
        assert await fleet.chat(await lose_the_cache(fleet)) == (0, "prefix")
