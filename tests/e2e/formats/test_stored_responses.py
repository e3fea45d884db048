"""Responses that the gateway keeps for upstreams that cannot, through two replicas and OpenAI's SDK."""

import asyncio
import json

import openai
import pytest
import redis

from tests.support import scripts
from tests.support.formats.kinds import each_kind, ladder, speaks
from tests.support.formats.loops import openai_client
from tests.support.formats.sockets import connect
from tests.support.formats.surfaces import ask, refusal
from tests.support.pools import Pool, prose, user

REPLICAS = 2
ENV = {"WARMGATE_SECRET_KEY": "dummy-secret-key-for-tests-0123456789"}
TENANTS = [
    {"name": "one", "keys": ["dummy-one"]},
    {"name": "two", "keys": ["dummy-two"]},
    {"name": "private", "keys": ["dummy-private"], "store_responses": False},
    {"name": "engine", "keys": ["dummy-engine"], "models": ["on-sglang"]},
]
CONVERTED = ["vllm", "messages", "gemini"]


async def create(pool, via=0, stream=False, **fields):
    responses = openai_client(pool.replicas[via]).responses
    if not stream:
        return await responses.create(model=pool.model, **fields)
    async with responses.stream(model=pool.model, **fields) as events:
        return await events.get_final_response()


def kept_bytes(pool, redis_server):
    prefix = pool.gateway.env["WARMGATE_REDIS_PREFIX"]
    with redis.Redis.from_url(redis_server.url) as client:
        return b"".join(client.hvals(prefix + "{blobs:stored_responses}:v1:values"))


@each_kind(CONVERTED, endpoints=2)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_chain_reaches_its_upstream_as_the_same_bytes_as_a_whole_history(pool, kind, stream):
    history, previous = [], None
    for turn in range(3):
        history.append(user(prose(5000)))
        chained = {"previous_response_id": previous} if previous else {}
        response = await create(pool, turn % 2, stream, input=history[-1:], **chained)
        assert (response.previous_response_id, response.store) == (previous, True)
        (upstream,) = [one for one in pool.upstreams if one.requests]
        sent = upstream.last.raw
        await create(pool, turn % 2, stream, input=history, store=False)
        assert upstream.last.raw == sent
        history += [item.model_dump(exclude_unset=True) for item in response.output]
        previous = response.id


@pytest.mark.pool(*ladder("messages", "vllm"))
async def test_a_chain_can_fail_over(pool):
    first = await create(pool, input=(question := prose()))
    pool.upstreams[0].always = scripts.fail(503)
    await create(pool, 1, input="And then?", previous_response_id=first.id)
    sent = [message["content"] for message in pool.upstreams[1].last.body["messages"]]
    assert sent == [question, first.output_text, "And then?"]


@pytest.mark.pool(speaks("vllm"))
@pytest.mark.parametrize("style", ["chain", "references", "whole"])
async def test_a_long_conversation_is_encrypted_and_takes_linear_space(pool, redis_server, style):
    before, history, fields = len(kept_bytes(pool, redis_server)), [], {}
    for turn in range(12):
        history.append(user(text := prose(10_000)))
        reply = await ask(
            pool, "responses", via=turn % 2, input=history[-1:] if style == "chain" else history, **fields
        )
        assert len(pool.upstream.last.body["messages"]) == 2 * turn + 1
        fields = {"previous_response_id": reply.json["id"]} if style == "chain" else {}
        (item,) = reply.json["output"]
        history.append({"type": "item_reference", "id": item["id"]} if style == "references" else item)
    kept = kept_bytes(pool, redis_server)
    assert 120_000 < len(kept) - before < 140_000
    assert text[:16].encode() not in kept


@pytest.mark.pool(speaks("vllm"))
async def test_retrieve_list_and_delete(pool, redis_server):
    before, responses = len(kept_bytes(pool, redis_server)), openai_client(pool.replicas[1]).responses
    first = await create(pool, input=prose(), metadata={"a": "b"})
    second = await create(pool, input="Again.", previous_response_id=first.id)
    assert await responses.retrieve(first.id) == first
    listed = [item async for item in responses.input_items.list(second.id, limit=2, order="asc")]
    assert [item.role for item in listed] == ["user", "assistant", "user"]
    assert (listed[1].id, listed[2].content[0].text) == (first.output[0].id, "Again.")
    await responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(first.id)
    assert len((await responses.input_items.list(second.id)).data) == 3
    await responses.delete(second.id)
    assert len(kept_bytes(pool, redis_server)) == before


@pytest.mark.pool(speaks("messages"))
async def test_a_conversation_gathers_every_turn_from_any_replica(pool):
    conversations = openai_client(pool.replicas[1]).conversations
    made = await conversations.create(items=[user("First.")], metadata={"topic": "a"})
    response = await create(pool, stream=True, input="Second.", conversation=made.id)
    assert response.conversation.id == made.id
    await create(pool, 1, input="Third.", conversation={"id": made.id})
    sent = json.dumps(pool.upstream.last.body["messages"])
    assert sent.index("First.") < sent.index("Second.") < sent.index("assistant") < sent.index("Third.")
    await asyncio.gather(*(conversations.items.create(made.id, items=[user(str(n))]) for n in range(4)))
    listed = [item async for item in conversations.items.list(made.id, order="asc", limit=4)]
    assert len({item.id for item in listed}) == 9
    assert await conversations.items.retrieve(listed[0].id, conversation_id=made.id) == listed[0]
    await conversations.items.delete(listed[0].id, conversation_id=made.id)
    assert (await conversations.items.list(made.id, order="asc")).data == listed[1:]
    assert (await conversations.update(made.id, metadata={"topic": "b"})).metadata == {"topic": "b"}
    assert (await conversations.delete(made.id)).deleted
    assert "whole history" in refusal("responses", await ask(pool, "responses", conversation=made.id), 404)


@pytest.mark.pool(speaks("vllm"))
async def test_nothing_is_kept_unasked_and_nothing_crosses_tenants(pool, redis_server):
    mine = (await ask(pool, "responses")).json
    before, calls = kept_bytes(pool, redis_server), len(pool.upstream.requests)
    unkept = [await ask(pool, "responses", store=False), await ask(pool, "responses", key="dummy-private")]
    assert [reply.json["store"] for reply in unkept] == [False, False]
    assert kept_bytes(pool, redis_server) == before
    for key, id in (("dummy-one", unkept[0].json["id"]), ("dummy-two", mine["id"])):
        reply = await ask(pool, "responses", key=key, previous_response_id=id)
        assert "whole history" in refusal("responses", reply, 400, "previous_response_not_found")
    reference = [{"type": "item_reference", "id": mine["output"][0]["id"]}, user("Go on.")]
    refusal("responses", await ask(pool, "responses", key="dummy-two", input=reference), 404)
    with pytest.raises(openai.NotFoundError):
        await pool.gateway.openai("dummy-two").responses.retrieve(mine["id"])
    assert len(pool.upstream.requests) == calls + 2


@pytest.mark.pool(speaks("responses"))
async def test_an_upstream_that_stores_is_left_to_do_so(pool, redis_server):
    before = kept_bytes(pool, redis_server)
    first = (await ask(pool, "responses")).json
    assert (await ask(pool, "responses", previous_response_id=first["id"])).status == 200
    assert pool.upstream.last.body["previous_response_id"] == first["id"]
    assert kept_bytes(pool, redis_server) == before


@pytest.mark.pool(speaks("vllm"))
async def test_branches_do_not_see_each_other_and_outlive_their_root(pool):
    root = await create(pool, input="Root.")
    sides = ("Left.", "Right.")
    branches = await asyncio.gather(*(create(pool, input=side, previous_response_id=root.id) for side in sides))
    await openai_client(pool.gateway).responses.delete(root.id)
    for side, branch in zip(sides, branches, strict=True):
        await create(pool, 1, input="Leaf.", previous_response_id=branch.id)
        assert pool.upstream.last.prompt.texts[::2] == ["Root.", side, "Leaf."]


@pytest.mark.pool(*ladder("messages", "gemini"))
async def test_a_tool_loop_with_reasoning_fails_over_and_comes_back(pool):
    claude, gemini = pool.upstreams
    claude.calls, claude.thinks = [("weather", {"city": "Oslo"})], True
    tool = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
    fields = {"tools": [tool], "reasoning": {"effort": "low"}}
    first = await create(pool, stream=True, input=prose(), **fields)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "Sunny"}
    await create(pool, 1, input=[result], previous_response_id=first.id, **fields)
    assert claude.last.prompt.thoughts
    claude.script(scripts.fail(529))
    second = await create(pool, input=[result], previous_response_id=first.id, **fields)
    assert gemini.last.prompt.results == ["Sunny"]
    assert (await ask(pool, "responses", via=1, previous_response_id=second.id, **fields)).status == 200


@pytest.mark.pool(speaks("responses", stores_responses=False))
@pytest.mark.parametrize("stream", [False, True])
async def test_an_upstream_that_repeats_its_ids_mixes_up_no_histories(pool, monkeypatch, stream):
    monkeypatch.setattr("tests.support.formats.responses.new_id", lambda prefix: prefix + "123456")  # as Ollama may
    first, other = [await create(pool, 0, stream, input=text) for text in ("Mine.", "Not mine.")]
    assert first.id != other.id and first.output[0].id != other.output[0].id
    assert (await openai_client(pool.gateway).responses.retrieve(first.id)).output[0].id == first.output[0].id
    await create(pool, 1, stream, input="More.", previous_response_id=first.id)
    assert pool.upstream.last.prompt.texts == ["Mine.", first.output_text, "More."]
    reference = {"type": "item_reference", "id": first.output[0].id}
    events = (await ask(pool, "responses", input=[user("Mine."), reference, user("More.")], stream=True)).events
    assert pool.upstream.last.prompt.texts == ["Mine.", first.output_text, "More."]
    final = events[-1]["response"]
    assert events[0]["response"]["id"] == final["id"]
    assert {event["item_id"] for event in events if "item_id" in event} == {final["output"][0]["id"]}


@pytest.mark.pool(*ladder("vllm", "responses"))
async def test_a_chain_passes_through_an_upstream_that_stores(pool):
    engine, hosted = pool.upstreams
    responses = openai_client(pool.gateway).responses
    pin_back, pin = ({"x-warmgate-pin": endpoint} for endpoint in pool.endpoints)
    first = await create(pool, input="One.", extra_headers=pin_back)
    second = await create(pool, input="Two.", previous_response_id=first.id, extra_headers=pin)
    assert hosted.last.prompt.texts[::2] == ["One.", "Two."]
    await create(pool, 1, input="Three.", previous_response_id=second.id, extra_headers=pin_back)
    assert engine.last.prompt.texts[::2] == ["One.", "Two.", "Three."]
    await responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(second.id)

    history = [user("One."), {"type": "compaction_trigger"}]
    compacted = (await ask(pool, "responses", input=history, headers=pin)).json
    assert (await ask(pool, "responses", previous_response_id=compacted["id"], stream=True)).status == 200


@pytest.mark.pool(speaks("vllm"))
async def test_a_socket_that_takes_up_a_stored_chain_stores_each_turn_once(pool, redis_server):
    id, before = (await create(pool, input=prose())).id, len(kept_bytes(pool, redis_server))
    async with connect(pool.gateway, pool.model) as socket:
        for _ in range(6):
            id = (await socket.turn(input=prose(10_000), previous_response_id=id, store=True))["id"]
    assert 60_000 < len(kept_bytes(pool, redis_server)) - before < 75_000
    await create(pool, 1, input="Last.", previous_response_id=id)
    assert len(pool.upstream.last.prompt.texts) == 15


@pytest.mark.pool(speaks("responses") | {"type": "sglang"}, name="on-sglang")
async def test_the_gateway_keeps_conversations_for_an_engine_that_stores_only_responses(pool):
    client = pool.gateway.openai("dummy-engine")
    made = await client.conversations.create(items=[user("First.")])
    assert not pool.upstream.requests
    for text in ("Second.", "Third."):
        response = await client.responses.create(model=pool.model, input=text, conversation=made.id)
    assert "conversation" not in pool.upstream.last.body
    assert pool.upstream.last.prompt.texts == ["First.", "Second.", response.output_text, "Third."]


async def test_with_redis_away_replies_still_come_and_a_chain_is_told_what_to_do(gateways, own_redis):
    pool = Pool("chat")
    with pool.upstream:
        pool.replicas = [gateways(pool.catalog(), env=ENV | {"WARMGATE_REDIS_URL": own_redis.url})]
        first = (await ask(pool, "responses")).json
        own_redis.kill()
        assert (first["store"], (await ask(pool, "responses")).json["store"]) == (True, False)
        reply = await ask(pool, "responses", previous_response_id=first["id"])
        assert "whole history" in refusal("responses", reply, 503, "not_ready")
        pool.gateway.kill()


@pytest.mark.pool(speaks("vllm"))
async def test_references_to_one_item_may_not_add_up_to_more_than_a_body(pool):
    choice = {"index": 0, "message": {"role": "assistant", "content": "a" * 50_000}, "finish_reason": "stop"}
    pool.upstream.script(scripts.reply({"choices": [choice]}))
    reference = {"type": "item_reference", "id": (await ask(pool, "responses")).json["output"][0]["id"]}
    calls = len(pool.upstream.requests)
    reply = await ask(pool, "responses", input=[user("Hi."), *[reference] * 1500, user("Go on.")])
    assert "stored history is larger" in refusal("responses", reply, 413, "body_too_large")
    assert len(pool.upstream.requests) == calls
    await create(pool, input=[user("Hi."), reference, reference, user("Go on.")])
    assert len(pool.upstream.requests) == calls + 1
