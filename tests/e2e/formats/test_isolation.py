"""On an account that tenants share, none can name another's things, or run what its key may not."""

import json

import pytest

from tests.support import scripts
from tests.support.formats.kinds import speaks
from tests.support.formats.messages import MessagesUpstream
from tests.support.formats.responses import ResponsesUpstream
from tests.support.formats.surfaces import ask, refusal
from tests.support.pools import user

REPLICAS = 2
OWNER, STRANGER, GRANTED, LISTED = "dummy-owner", "dummy-stranger", "dummy-granted", "dummy-listed"
TENANTS = [
    {"name": "owner", "keys": [OWNER]},
    {"name": "stranger", "keys": [STRANGER]},
    {"name": "granted", "keys": [GRANTED], "assets": ["pmpt_shared", "vs_*"]},
    {"name": "listed", "keys": [LISTED], "models": ["pool*"]},
]
USAGE = {"input_tokens": 10, "output_tokens": 2}
SEARCH = {"type": "file_search", "vector_store_ids": ["vs_1"]}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}


def lenient(mock):
    """The strict mocks know no hosted tools or files. This takes any request, as the real APIs take these."""

    class Lenient(mock):
        answer = {"usage": USAGE}  # noqa: RUF012

        def read(self, method, seen):
            if method == "GET":
                return super().read(method, seen)
            self.parse(seen)
            return self.answer

    return Lenient


def takes_anything(kind, endpoints=1, **options):
    spec = speaks(kind, endpoints, **options)
    return spec | {"mock": lenient(spec["mock"])}


@pytest.mark.pool(speaks("responses"))
async def test_store_false_does_not_open_anothers_stored_reasoning(pool):
    pool.upstream.thinks = True
    bare = {"type": "reasoning", "id": (await ask(pool, "responses")).json["output"][0]["id"], "summary": []}
    for key, thoughts in ((OWNER, 1), (STRANGER, 0)):
        reply = await ask(pool, "responses", via=1, key=key, store=False, input=[bare, user("What did you think?")])
        assert (reply.status, len(pool.upstream.last.prompt.thoughts)) == (200, thoughts)
    assert reply.headers["x-warmgate-dropped"] == "reasoning.history"


@pytest.mark.pool(takes_anything("responses", formats=["responses", "chat"]))
async def test_an_id_from_elsewhere_needs_a_grant(pool):
    file = {"type": "input_file", "file_id": "file-1"}
    for fields, param in [
        ({"prompt": {"id": "pmpt_shared"}}, "prompt"),
        ({"tools": [SEARCH]}, "tools.file_search"),
        ({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}, "tools.code_interpreter"),
        ({"tools": [{"type": "code_interpreter", "container": {"file_ids": ["file-1"]}}]}, "tools.code_interpreter"),
        ({"input": [user([file])]}, "input[0].content[0]"),
        ({"input": [{"type": "image_generation_call", "id": "ig_1"}]}, "input[0]"),
        ({"input": [{"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}]}, "input[0]"),
    ]:
        reply = await ask(pool, "responses", key=STRANGER, **fields)
        assert (reply.code, reply.json["error"]["param"]) == ((404, "not_found"), param)
    reply = await ask(pool, "chat", [{"type": "file", "file": {"file_id": "file-1"}}], key=STRANGER)
    assert "'assets'" in refusal("chat", reply, 404)
    reply = await ask(pool, "responses", key=GRANTED, prompt={"id": "pmpt_shared", "variables": {"input": file}})
    assert (reply.status, pool.counts()) == (404, [0])

    assert (await ask(pool, "responses", key=GRANTED, prompt={"id": "pmpt_shared"}, tools=[SEARCH])).status == 200
    own = {"type": "function", "name": "read", "parameters": {"default": {"file_id": "a"}}}
    assert (await ask(pool, "responses", key=STRANGER, tools=[own])).status == 200


@pytest.mark.pool(takes_anything("responses", 3), mode="load_balance")
async def test_a_container_stays_with_its_account_and_its_tenant(pool):
    for upstream in pool.upstreams:
        upstream.answer = {"output": [{"type": "code_interpreter_call", "container_id": "cntr_1"}], "usage": USAGE}
    maker = pool.served(await ask(pool, "responses", store=False))
    tools = [{"type": "code_interpreter", "container": "cntr_1"}]
    assert {pool.served(await ask(pool, "responses", via=1, tools=tools)) for _ in range(8)} == {maker}
    assert (await ask(pool, "responses", key=STRANGER, tools=tools)).status == 404


@pytest.mark.pool(takes_anything("messages", 3), mode="load_balance")
async def test_anthropics_threads_containers_and_made_files_do_too(pool):
    made = {"type": "bash_code_execution_tool_result", "content": {"content": [{"file_id": "file_1"}]}}
    for upstream in pool.upstreams:
        upstream.answer = {"id": "msg_1", "container": {"id": "container_1"}, "content": [made], "usage": USAGE}
    maker = pool.served(await ask(pool, "messages", thread={"type": "create"}))
    for fields in (
        {"thread": {"type": "continue", "previous_message_id": "msg_1"}},
        {"container": "container_1"},
        {"container": {"id": "container_1", "skills": [{"type": "anthropic", "skill_id": "pptx"}]}},
        {"content": [{"type": "document", "source": {"type": "file", "file_id": "file_1"}}]},
        {"content": [{"type": "container_upload", "file_id": "file_1"}]},
    ):
        assert {pool.served(await ask(pool, "messages", via=1, **fields)) for _ in range(3)} == {maker}
        refusal("messages", await ask(pool, "messages", key=STRANGER, **fields), 404)


@pytest.mark.pool(speaks("messages"))
async def test_a_container_is_learnt_from_a_stream(pool):
    events = [
        {"type": "message_start", "message": {"usage": USAGE}},
        {"type": "message_delta", "delta": {"container": {"id": "container_2"}}, "usage": USAGE},
        {"type": "message_stop"},
    ]
    pool.upstream.script(scripts.stream(*(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events)))
    assert (await ask(pool, "messages", stream=True)).status == 200
    assert (await ask(pool, "messages", via=1, container="container_2")).affinity == "state"


@pytest.mark.pool(takes_anything("messages", formats=["messages"]))
async def test_a_key_with_a_model_list_cannot_have_the_upstream_run_another_model(pool):
    for fields in ({"fallbacks": [{"model": "claude-opus-5"}]}, {"models": ["dear/one"]}, {"tools": [ADVISOR]}):
        assert "another model" in refusal("messages", await ask(pool, "messages", key=LISTED, **fields), 403)
        assert (await ask(pool, "messages", **fields)).status == 200
    assert pool.counts() == [3]


@pytest.mark.pool(speaks("messages", target={"params": {"drop": ["fallbacks", "tools.advisor", "container"]}}))
async def test_what_a_target_drops_is_no_reason_to_refuse(pool):
    reply = await ask(pool, "messages", key=LISTED, fallbacks="default", tools=[ADVISOR], container="container_9")
    assert (reply.status, reply.headers["x-warmgate-dropped"]) == (200, "fallbacks, tools.advisor, container")


@pytest.mark.pool(speaks("vllm"))
async def test_a_request_that_only_warms_the_cache_does_not_become_an_unlimited_one(pool):
    assert (await ask(pool, "messages", max_tokens=0)).status == 200
    assert pool.upstream.last.body["max_tokens"] == 1


@pytest.fixture(scope="module")
def accounts(module_gateways):
    """A shared account comes first for every model; the owner also has one of its own."""
    mocks = {"wide": ResponsesUpstream, "shared": ResponsesUpstream, "own": lenient(ResponsesUpstream)}
    mocks = {name: mock(keys=["dummy-key"]) for name, mock in mocks.items()}
    mocks["claude"] = lenient(MessagesUpstream)("anthropic", keys=["dummy-key"])
    with mocks["wide"], mocks["shared"], mocks["own"], mocks["claude"]:
        providers = [
            {"name": name, "type": "anthropic" if name == "claude" else "openai", "priority": priority}
            | {"endpoints": [{"name": "api", "url": mock.url, "api_key": "dummy-key"}]}
            for priority, (name, mock) in enumerate(mocks.items())
        ]
        price, served = {"input": 1, "output": 1}, mocks["shared"].models[0]
        models = [
            {"name": "chat", "targets": [{"provider": name, "model": served} for name in ("shared", "own")]},
            {"name": "claude", "targets": [{"provider": "claude"}]},
            *({"name": name, "targets": [{"provider": "wide"}]} for name in ("gpt-*", "o*")),
        ]
        tenants = [
            TENANTS[0] | {"passthrough": "own/api"},
            TENANTS[1] | {"models": ["chat"], "providers": ["wide", "shared"], "budget": {"usd": 5}},
        ]
        catalog = {"providers": providers, "models": [model | {"price": price} for model in models], "tenants": tenants}
        yield module_gateways.replicas(2, catalog, key=OWNER), mocks


async def test_an_uploaded_file_is_used_on_the_account_that_it_went_to(accounts):
    (gateway, _), _ = accounts
    body = {"model": "chat", "input": [user([{"type": "input_file", "file_id": "file-uploaded"}])]}
    assert (await gateway.post("/v1/responses", body)).endpoint == "own/api"
    assert (await gateway.post("/v1/responses", body | {"input": "Hello"})).endpoint == "shared/api"


async def test_a_new_conversation_goes_where_its_caller_can_use_it(accounts):
    client = accounts[0][0].openai(STRANGER)
    conversation = await client.conversations.create()
    assert (await client.responses.create(model="chat", conversation=conversation.id, input="Hello")).output_text


async def test_under_a_budget_a_background_response_needs_an_output_limit(accounts):
    (gateway, _), _ = accounts
    body = {"model": "chat", "input": "Write a book.", "background": True}
    for fields in ({}, {"max_output_tokens": 100_000}):
        reply = await gateway.post("/v1/responses", body | fields, key=STRANGER)
        assert (reply.status, reply.json["error"]["param"]) == (400, "max_output_tokens")
    assert (await gateway.post("/v1/responses", body | {"max_output_tokens": 500}, key=STRANGER)).status == 200


async def test_under_a_budget_each_prompt_of_a_completion_is_held_for(accounts):
    body = {"model": "chat", "prompt": ["a"] * 100, "best_of": 10, "max_tokens": 10_000}
    assert (await accounts[0][0].post("/v1/completions", body, key=STRANGER)).code == (429, "insufficient_quota")


async def test_a_compaction_is_charged_and_shows_at_once_through_the_other_replica(accounts):
    (here, there), mocks = accounts
    compaction = {"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000, "cache_read_input_tokens": 50}
    mocks["claude"].answer = {"usage": USAGE | {"iterations": [compaction, USAGE | {"type": "message"}]}}
    await here.post("/v1/messages", {"model": "claude", "max_tokens": 9, "messages": [user("Hello")]})
    (row,) = [row for row in (await there.get("/v1/usage?group_by=model")).json["data"] if row["model"] == "claude"]
    assert (row["input_tokens"], row["cached_tokens"], row["output_tokens"]) == (150_060, 50, 3002)


async def test_an_id_does_not_become_a_tenants_by_being_listed_back_to_it(accounts):
    (gateway, _), mocks = accounts
    upstream, client = mocks["shared"], gateway.openai(STRANGER)
    upstream.thinks = True
    reasoning, message = (await gateway.post("/v1/responses", {"model": "chat", "input": "Secret"})).json["output"]
    decoy = user("Mine") | {"id": message["id"]}
    await client.responses.input_items.list((await client.responses.create(model="chat", input=[decoy])).id)
    conversation = await client.conversations.create(items=[decoy, reasoning])
    assert upstream.last.body["items"] == [user("Mine")]
    await client.conversations.items.create(conversation.id, items=[decoy, reasoning])
    await client.responses.create(model="chat", conversation=conversation.id, input=[decoy])
    await client.conversations.items.list(conversation.id)

    body = {"model": "chat", "input": [{"type": "item_reference", "id": message["id"]}]}
    assert (await gateway.post("/v1/responses", body, key=STRANGER)).code == (404, "not_found")
    await client.responses.create(model="chat", input=[reasoning, user("And?")])
    assert upstream.last.prompt.thoughts == []
