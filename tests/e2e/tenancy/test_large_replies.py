"""Replies that are relayed in their tenant's share. tests/faults has them under load."""

import asyncio

import pytest

from tests.faults.noisy_upstream import chat_stream, chunk, completion
from tests.support import scripts
from tests.support.pools import provider

CATALOG = {"tenants": [{"name": name, "keys": [name]} for name in ("noisy", "quiet")]}
ENV = {"WARMGATE_SECRET_KEY": "a dummy key, so that responses are stored"}
LONG_TEXT = "Some words. " * 800_000


async def test_bursts_of_tokens_and_huge_events_arrive_whole_and_in_order(pool):
    texts = [*(f"{number} " for number in range(5000)), LONG_TEXT, "The end."]
    pool.upstream.always = scripts.stream(b"".join(chat_stream(*(chunk({"content": text}) for text in texts))))
    for reply in await asyncio.gather(*(pool.chat(key="noisy", stream=True) for _ in range(3))):
        assert reply.text == "".join(texts) and reply.events[-1] == "[DONE]"


@pytest.mark.pool(provider(type="openai_compatible"))
@pytest.mark.parametrize("stream", [False, True])
async def test_a_huge_reply_is_converted_and_stored(pool, stream):
    text = LONG_TEXT[:3_000_000] if stream else LONG_TEXT
    streamed = scripts.stream(*chat_stream(chunk({"content": text})))
    pool.upstream.script(streamed if stream else scripts.reply(completion({"content": text})))
    reply = await pool.gateway.post("/v1/responses", {"model": pool.model, "input": "a", "stream": stream}, key="noisy")
    response = reply.events[-1]["response"] if stream else reply.json
    assert stream or int(reply.headers["content-length"]) == len(reply.body)
    assert response["output"][0]["content"][0]["text"] == text
    assert (await pool.gateway.get(f"/v1/responses/{response['id']}", key="noisy")).json == response


async def test_a_refusal_that_quotes_a_long_request_is_cut_to_its_message(pool):
    pool.upstream.script(scripts.fail(400, "The role is wrong in " + "this message " * 50_000))
    reply = await pool.chat(key="noisy")
    assert reply.status == 400 and len(reply.body) < 3000
    assert reply.json["error"]["message"].startswith("The role is wrong")


@pytest.mark.pool(provider(endpoints=2), mode="fixed_order", max_attempts=1)
async def test_a_reply_over_a_cap_takes_the_endpoint_from_nobody(pool):
    pool.upstream.script(scripts.stream(*[b": %b\n\n" % (b"a" * 1_000_000)] * 5))
    assert (await pool.chat(key="noisy", stream=True)).code == (502, "upstream_error")
    assert pool.served(await pool.chat(key="quiet")) == 0


async def test_a_huge_id_is_refused(pool):
    body = {"model": pool.model, "input": "a", "previous_response_id": "a" * 8193}
    reply = await pool.gateway.post("/v1/responses", body, key="noisy")
    assert reply.code == (400, "bad_request") and "8,192" in reply.json["error"]["message"]
