"""Health and metrics, as a real llama-server gives them."""

import asyncio

import aiohttp
import pytest

from tests.support.pools import follow_up, user
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(600)


async def test_a_real_servers_load_health_and_restart_are_seen(llama_servers, gateways):
    (server,) = llama_servers(1)
    endpoints = [{"name": "a", "url": server.url}]
    gateway = gateways(
        {
            "providers": [{"name": "p", "type": "llamacpp", "poll_interval": 0.2, "endpoints": endpoints}],
            "models": [{"name": server.model, "targets": [{"provider": "p"}]}],
        }
    )

    async def until(**expected):
        async def reached():
            signals = (await gateway.load())["p/a"]["signals"]
            assert {name: signals[name] for name in expected} == expected
            return True

        await eventually(reached, timeout=120)

    await until(healthy=True, running_requests=0, waiting_requests=0)
    body = {"model": server.model, "prompt": "Once upon a time", "max_tokens": 1}
    assert (await gateway.post("/v1/completions", body)).status == 200

    async def go_round_the_gateway():
        endless = body | {"max_tokens": 2000, "ignore_eos": True, "stream": True}
        async with aiohttp.ClientSession() as http, http.post(f"{server.url}/completions", json=endless) as reply:
            await reply.read()

    strangers = [asyncio.create_task(go_round_the_gateway()) for _ in range(3)]
    try:
        await until(running_requests=1, waiting_requests=2, foreign_requests=3, garbage_pages=0)
    finally:
        for stranger in strangers:
            stranger.cancel()
        await asyncio.gather(*strangers, return_exceptions=True)

    server.kill()
    await until(healthy=False, running_requests=None)
    server.start()
    await until(healthy=True, running_requests=0, cache_restarts=1)


async def test_a_real_servers_evictions_are_learned_from_its_replies(llama_servers, gateways):
    (server,) = llama_servers(1)  # its one slot keeps only the latest prompt
    gateway = gateways(
        {
            "providers": [{"name": "p", "type": "llamacpp", "endpoints": [{"name": "a", "url": server.url}]}],
            "models": [{"name": server.model, "targets": [{"provider": "p"}]}],
        }
    )

    async def chat(messages):
        reply = await gateway.post(
            "/v1/chat/completions", {"model": server.model, "messages": messages, "max_tokens": 1}
        )
        assert reply.status == 200, reply
        return reply.affinity

    topics = ["Bees", "Glaciers", "Violins", "Submarines", "Cheese", "Comets", "Lakes", "Clocks"]
    conversations = [[user(f"{topic} are worth a closer look. " * 30)] for topic in topics]
    for messages in conversations:
        await chat(messages)
    await chat(follow_up(conversations[-1]))
    # Youngest first, so that the last is well past the lifetime that the others have shown.
    for messages in conversations[5:2:-1]:
        assert await chat(follow_up(messages)) == "prefix"
    metrics = await gateway.metrics()
    assert [metrics.sum("warmgate_cache_predictions_total", verdict=one) for one in ("hit", "miss")] == [1, 3]
    assert await chat(follow_up(conversations[0])) == "none"
