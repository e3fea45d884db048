"""Stored state returns to the account that holds it, through any replica, and only for its tenant."""

import pytest

from tests.support.formats.base import THOUGHT, refuse
from tests.support.formats.gemini import PLACEHOLDER
from tests.support.formats.kinds import each_kind, ladder, speaks
from tests.support.formats.loops import CALLS, TOOLS
from tests.support.formats.responses import ResponsesUpstream
from tests.support.formats.surfaces import ask, refusal, said
from tests.support.pools import prose, user
from tests.support.upstream import ANSWER

REPLICAS = 2
OWNER, STRANGER = "dummy-owner", "dummy-stranger"
TENANTS = [{"name": "owner", "keys": [OWNER]}, {"name": "stranger", "keys": [STRANGER]}]
# Four accounts, and a mode that would spread requests over them.
ACCOUNTS = speaks("responses", [{"api_keys": [f"dummy-{site}{n}" for n in range(2)]} for site in "ab"])
spread = pytest.mark.pool(ACCOUNTS, mode="load_balance")


async def create(pool, stream=False, **fields):
    """A response made through the first replica, and the upstream that made it."""
    for upstream in pool.upstreams:
        upstream.thinks = True
    reply = await ask(pool, "responses", stream=stream, **fields)
    assert said("responses", reply) == ANSWER
    return reply.events[-1]["response"] if stream else reply.json, pool.upstreams[pool.served(reply)]


def continuations(response):
    reasoning, message = response["output"]
    return [
        {"previous_response_id": response["id"]},
        {"input": [user(prose(80)), {"type": "item_reference", "id": message["id"]}, user("And?")]},
        {"input": [user(prose(80)), reasoning, message, user("And?")], "store": False},
    ]


@spread
@pytest.mark.parametrize("stream", [True, False])
async def test_a_continuation_reaches_the_account_that_made_its_state(pool, stream):
    for _ in range(4):
        response, upstream = await create(pool, stream)
        key = upstream.last.key
        for state in continuations(response):
            reply = await ask(pool, "responses", via=1, **state)
            assert (said("responses", reply), reply.attempts, reply.affinity) == (ANSWER, 1, "state"), state
            assert (pool.upstreams[pool.served(reply)], upstream.last.key) == (upstream, key)


@spread
async def test_state_outweighs_load(pool):
    response, upstream = await create(pool)
    async with pool.busy(5, pin=pool.upstreams.index(upstream)):
        reply = await ask(pool, "responses", via=1, previous_response_id=response["id"])
        assert pool.upstreams[pool.served(reply)] is upstream


@spread
async def test_state_does_not_fail_over(pool):
    response, upstream = await create(pool)
    upstream.always = refuse(429, headers={"retry-after": "20"})
    for state in continuations(response):
        reply = await ask(pool, "responses", via=1, **state)
        refusal("responses", reply, 429)
        assert "retry-after" in reply.headers and reply.headers.get("x-should-retry") != "false"
    assert sorted(pool.counts())[0] == 0


@pytest.mark.pool(speaks("responses", 2), strip_foreign_reasoning=True)
async def test_encrypted_reasoning_may_be_stripped_to_fail_over(pool):
    response, upstream = await create(pool, store=False)
    state = continuations(response)[-1]
    assert pool.upstreams[pool.served(await ask(pool, "responses", via=1, **state))] is upstream
    assert upstream.last.prompt.thoughts == [THOUGHT]

    upstream.always = refuse(429)
    other = pool.upstreams[pool.served(await ask(pool, "responses", via=1, **state))]
    assert other is not upstream
    assert (other.last.prompt.thoughts, other.last.prompt.texts[1:]) == ([], [ANSWER, "And?"])


@spread
async def test_the_sdk_manages_stored_responses_through_another_replica(pool):
    here, there = (replica.openai().responses for replica in pool.replicas)
    for _ in range(3):
        response, _ = await create(pool, input="Remember me.")
        assert (await there.retrieve(response["id"])).output_text == ANSWER
        items = await there.input_items.list(response["id"], limit=5)
        assert [item.content for item in items.data] == ["Remember me."]
        assert any(upstream.requests and upstream.last.query == {"limit": "5"} for upstream in pool.upstreams)

        compacted = await there.compact(model=pool.model, previous_response_id=response["id"])
        assert (await here.create(model=pool.model, input=[*compacted.output, user("And?")])).output_text == ANSWER

        await there.delete(response["id"])
        assert (await pool.gateway.get(f"/v1/responses/{response['id']}")).status == 404

        queued = await here.create(model=pool.model, input=prose(80), background=True)
        assert (await there.cancel(queued.id)).status == "cancelled"


@spread
async def test_another_tenants_or_an_unknown_id_is_refused_before_any_upstream_call(pool):
    response, _ = await create(pool)
    for key, name in ((STRANGER, response["id"]), (OWNER, "resp_unknown")):
        for method, tail in (("GET", ""), ("DELETE", ""), ("POST", "/cancel"), ("GET", "/input_items")):
            reply = await pool.replicas[1].request(method, f"/v1/responses/{name}{tail}", key=key)
            assert reply.code == (404, "not_found")
        for path in ("/v1/responses", "/v1/responses/compact"):
            reply = await ask(pool, "responses", via=1, key=key, path=path, previous_response_id=name)
            assert reply.code == (404, "not_found")
    by_id = {"input": [{"type": "reasoning", "id": response["output"][0]["id"], "summary": []}, user("And?")]}
    untyped = {"input": [{"id": response["output"][1]["id"]}, user("And?")]}
    for state in (continuations(response)[1], by_id, untyped, {"conversation": "conv_unknown"}):
        assert (await ask(pool, "responses", key=STRANGER, **state)).code == (404, "not_found"), state
    assert sum(pool.counts()) == 1


@each_kind(["vllm", "messages"])
async def test_where_nothing_is_stored_the_caller_is_told_to_send_store_false(pool, kind):
    response = (await ask(pool, "responses")).json
    reference = {"type": "item_reference", "id": response["output"][-1]["id"]}
    for state in ({"previous_response_id": response["id"]}, {"input": [reference, user("And?")]}):
        assert "'store': false" in refusal("responses", await ask(pool, "responses", **state), 400, "bad_request")
    assert pool.counts() == [1]


@pytest.mark.pool(speaks("responses", stores_responses=False))
async def test_a_native_upstream_may_be_declared_to_store_nothing(pool):
    response, _ = await create(pool)
    assert "'store': false" in refusal("responses", await ask(pool, "responses", **continuations(response)[0]), 400)


async def signed_turn(pool):
    """A chat history whose last turn has reasoning that an upstream signed, and that upstream."""
    for upstream in pool.upstreams:
        upstream.calls, upstream.thinks = CALLS[:1], True
    question = user(prose(80))
    first = await pool.chat([question], tools=TOOLS["chat"])
    issuer = pool.upstreams[pool.served(first)]
    message = first.json["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Mild."}
    return [question, message, result], issuer


@pytest.mark.pool(speaks("gemini", 2))
async def test_a_thought_signature_prefers_its_issuer_and_is_replaced_elsewhere(pool):
    for _ in range(6):
        messages, issuer = await signed_turn(pool)
        assert pool.upstreams[pool.served(await pool.chat(messages, tools=TOOLS["chat"], via=1))] is issuer
        assert issuer.last.prompt.thoughts == [THOUGHT]

    issuer.always = refuse(429)
    other = pool.upstreams[pool.served(await pool.chat(messages, tools=TOOLS["chat"], via=1))]
    assert other is not issuer and PLACEHOLDER.encode() in other.last.raw


@pytest.mark.parametrize(
    "pair",
    [
        pytest.param(pair, id="-".join(pair), marks=pytest.mark.pool(*ladder(*pair), keep_priority_on_conversion=True))
        for pair in [("gemini", "messages"), ("messages", "gemini"), ("messages", "chat"), ("gemini", "responses")]
    ],
)
async def test_signed_reasoning_does_not_block_failover_to_another_format(pool, pair):
    messages, issuer = await signed_turn(pool)
    issuer.always = refuse(429)
    assert pool.served(await pool.chat(messages, tools=TOOLS["chat"], reasoning_effort="low")) == 1
    assert pool.upstreams[1].last.prompt.results == ["Mild."]


@pytest.fixture(scope="module")
def accounts(module_gateways):
    """The owner has an endpoint of its own, for passthrough; both tenants can reach the shared one."""
    with ResponsesUpstream(keys=["dummy-own"]) as own, ResponsesUpstream(keys=["dummy-shared"]) as shared:
        providers = [
            {"name": name, "type": "openai", "endpoints": [{"name": "api", "url": mock.url, "api_key": mock.keys[0]}]}
            for name, mock in (("own", own), ("shared", shared))
        ]
        catalog = {
            "providers": providers,
            "models": [{"name": shared.models[0], "targets": [{"provider": "shared"}]}],
            "tenants": [
                TENANTS[0] | {"passthrough": "own/api"},
                TENANTS[1] | {"providers": ["shared"]},
            ],
        }
        yield module_gateways.replicas(2, catalog, key=OWNER), own, shared


async def test_routes_with_no_model_go_to_the_tenants_own_endpoint(accounts):
    (gateway, _), own, shared = accounts
    before, client = len(shared.requests), gateway.openai()
    file = await client.files.create(file=("batch.jsonl", b"{}\n"), purpose="batch")
    assert (own.last.route, own.last.key, own.last.body["file"]) == ("files", "dummy-own", b"{}\n")
    await client.batches.create(input_file_id=file.id, endpoint="/v1/responses", completion_window="24h")
    assert own.last.body["input_file_id"] == file.id
    assert (await client.vector_stores.list(limit=3)).data == []
    assert (own.last.route, own.last.query) == ("vector_stores", {"limit": "3"})

    served = len(own.requests)
    assert "passthrough" in refusal("chat", await gateway.get("/v1/files", key=STRANGER), 404, "not_found")
    assert (await gateway.get("/v1/files", key="dummy-wrong")).code == (401, "invalid_api_key")
    assert (len(own.requests), len(shared.requests)) == (served, before)


async def test_a_conversation_stays_with_its_account_and_its_tenant(accounts):
    replicas, own, shared = accounts
    here, there = (replica.openai(STRANGER) for replica in replicas)
    conversation = await here.conversations.create(items=[user("One")])
    await there.conversations.items.create(conversation.id, items=[user("Two")])
    await there.responses.create(model=shared.models[0], conversation=conversation.id, input="Three")
    assert shared.last.prompt.texts == ["One", "Two", "Three"]
    assert len((await here.conversations.items.list(conversation.id)).data) == 4

    before = len(own.requests), len(shared.requests)
    for method, tail in (("GET", ""), ("GET", "/items"), ("DELETE", "")):
        reply = await replicas[0].request(method, f"/v1/conversations/{conversation.id}{tail}", key=OWNER)
        assert reply.code == (404, "not_found")
    body = {"model": shared.models[0], "conversation": {"id": conversation.id}, "input": "Mine?"}
    assert (await replicas[0].post("/v1/responses", body, key=OWNER)).code == (404, "not_found")
    assert (len(own.requests), len(shared.requests)) == before
    assert (await there.conversations.delete(conversation.id)).deleted
