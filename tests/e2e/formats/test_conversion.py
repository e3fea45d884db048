"""Every client format on every upstream format: what the model is given, and what the client gets back."""

import base64
import json

import pytest

from tests.support.formats.base import OUTPUT_TOKENS, STRUCTURED, THOUGHT
from tests.support.formats.bedrock import BETAS, REGION
from tests.support.formats.kinds import KINDS, each_kind, speaks
from tests.support.formats.loops import CALLS, LOOPS, QUESTION, RESULTS, SCHEMA, SYSTEM, TOOLS, anthropic_client
from tests.support.formats.messages import OLD_VERSION
from tests.support.formats.surfaces import PATHS, SURFACES, ask, request_body, said
from tests.support.pools import prose, user
from tests.support.scripts import edited_stream
from tests.support.upstream import ANSWER, VECTOR

each_surface = pytest.mark.parametrize("surface", SURFACES)
PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(range(256)), b"%PDF-1.7\n" + bytes(range(256))
PNG64, PDF64 = (base64.b64encode(data).decode() for data in (PNG, PDF))
PNG_URL, PDF_FILE = f"data:image/png;base64,{PNG64}", {"filename": "q3.report.pdf"}
PDF_FILE["file_data"] = f"data:application/pdf;base64,{PDF64}"


@each_kind()
@pytest.mark.parametrize("client", LOOPS)
async def test_an_sdk_finishes_a_tool_loop(pool, kind, client):
    for stream, count in ((True, 2), (True, 1), (False, 2)):
        pool.upstream.calls, pool.upstream.thinks = CALLS[:count], True
        assert await LOOPS[client](pool.gateway, pool.model, stream) == ANSWER
        prompt = pool.upstream.last.prompt
        assert (prompt.system, prompt.texts) == ([SYSTEM], [QUESTION])
        assert prompt.tools["weather"]["required"] == ["city"]
        assert (prompt.calls, prompt.results) == (CALLS[:count], RESULTS[:count])
        # OpenAI's chat has no reasoning to return, and the Agents SDK returns only some models' over chat.
        if kind != "chat" and client != "agents_chat":
            assert prompt.thoughts == [THOUGHT]
    assert [seen.refused for seen in pool.upstream.requests] == [None] * 6


@pytest.mark.pool(speaks("invoke", formats=["converse"]))
async def test_claude_finishes_a_tool_loop_over_converse_too(pool):
    pool.upstream.calls, pool.upstream.thinks = CALLS, True
    for surface in SURFACES:
        assert await LOOPS[surface](pool.gateway, pool.model, True) == ANSWER
        seen = pool.upstream.last
        assert (seen.route, seen.prompt.results, seen.prompt.thoughts) == ("converse-stream", RESULTS, [THOUGHT])


@each_kind()
async def test_a_history_may_be_looser_than_the_upstream_allows(pool, kind):
    function = {"name": "weather", "arguments": "{}"}
    messages = [
        {"role": "assistant", "content": "Welcome."},
        user(QUESTION),
        {"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": function} for name in "ab"]},
        *({"role": "tool", "tool_call_id": name, "content": f"Result {name}."} for name in "ba"),
        {"role": "system", "content": "Be brief."},
        user("Sum up."),
    ]
    for fields in ({}, {"tools": TOOLS["chat"]}, {"tools": TOOLS["chat"], "tool_choice": "none"}):
        assert said("chat", await ask(pool, "chat", messages=messages, **fields)) == ANSWER
        seen = pool.upstream.last
        assert all(text in seen.raw for text in (b"Welcome.", b"Result a.", b"Result b.", b"Be brief.", b"Sum up."))
        # Gemini pairs results with calls by their order.
        assert seen.prompt.results in ([], ["Result a.", "Result b."])


@each_kind()
async def test_a_chat_client_that_keeps_only_the_standard_fields_finishes_too(pool, kind):
    pool.upstream.calls, pool.upstream.thinks = CALLS, True
    request = {"tools": TOOLS["chat"], "reasoning_effort": "medium"}
    reply = await ask(pool, "chat", QUESTION, **request)
    calls = reply.json["choices"][0]["message"]["tool_calls"]
    calls = [{name: call[name] for name in ("id", "type", "function")} for call in calls]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Mild."} for call in calls]
    messages = [user(QUESTION), {"role": "assistant", "content": None, "tool_calls": calls}, *results]
    assert said("chat", await ask(pool, "chat", messages=messages, **request)) == ANSWER


@each_kind()
@each_surface
async def test_images_and_documents_arrive(pool, kind, surface):
    content = {
        "chat": [
            {"type": "text", "text": QUESTION},
            {"type": "image_url", "image_url": {"url": PNG_URL}},
            {"type": "file", "file": PDF_FILE},
        ],
        "responses": [
            {"type": "input_text", "text": QUESTION},
            {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
            {"type": "input_file"} | PDF_FILE,
        ],
        "messages": [
            {"type": "text", "text": QUESTION},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG64}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF64}},
        ],
    }[surface]
    assert said(surface, await ask(pool, surface, content)) == ANSWER
    assert pool.upstream.last.prompt.media == [("image/png", PNG), ("application/pdf", PDF)]


@each_kind()
async def test_a_tool_result_keeps_its_image(pool, kind):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG64}}
    call = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "text", "text": "Map:"}, image]}
    messages = [user(QUESTION), {"role": "assistant", "content": [call]}, user([result])]
    assert said("messages", await ask(pool, "messages", messages=messages, tools=TOOLS["messages"])) == ANSWER
    assert pool.upstream.last.prompt.media == [("image/png", PNG)]


@each_kind()
async def test_foreign_call_ids_and_empty_texts_are_made_acceptable(pool, kind):
    name = "functions.weather:0"
    call = {"id": name, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": ""},
        user(QUESTION),
        user("In Oslo."),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": ""},
    ]
    assert said("chat", await ask(pool, "chat", messages=messages, tools=TOOLS["chat"])) == ANSWER
    assert pool.upstream.last.prompt.calls == [("weather", {})]


@each_kind()
@each_surface
async def test_structured_output_tool_choice_and_the_output_limit_carry_over(pool, kind, surface):
    named = {"name": "report", "schema": SCHEMA, "strict": True}
    structured, choice, limit, cut_short = {
        "chat": (
            {"response_format": {"type": "json_schema", "json_schema": named}},
            {"type": "function", "function": {"name": "weather"}},
            "max_completion_tokens",
            b'"length"',
        ),
        "responses": (
            {"text": {"format": {"type": "json_schema"} | named}},
            {"type": "function", "name": "weather"},
            "max_output_tokens",
            b'"incomplete"',
        ),
        "messages": (
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            {"type": "tool", "name": "weather"},
            "max_tokens",
            b'"max_tokens"',
        ),
    }[surface]
    assert json.loads(said(surface, await ask(pool, surface, stream=True, **structured))) == STRUCTURED
    assert pool.upstream.last.prompt.schema == SCHEMA

    said(surface, await ask(pool, surface, tools=TOOLS[surface], tool_choice=choice))
    assert pool.upstream.last.prompt.forced == "weather"

    for stream in (True, False):
        assert cut_short in (await ask(pool, surface, stream=stream, **{limit: 16})).body
        assert pool.upstream.last.prompt.max_tokens == 16


@each_kind()
@each_surface
async def test_usage_is_reported_in_the_clients_terms(pool, kind, surface):
    marked = {"cache_control": {"type": "ephemeral"}} if surface == "messages" else {}
    content = prose(20000)
    await ask(pool, surface, content, **marked)
    streamed = {"stream": True} | ({"stream_options": {"include_usage": True}} if surface == "chat" else {})
    for fields in ({}, streamed):
        reply, usage = await ask(pool, surface, content, **marked, **fields), {}
        for event in reply.events if fields else [reply.json]:
            found = event != "[DONE]" and (event.get("response") or event.get("message") or event).get("usage")
            usage |= {name: value for name, value in (found or {}).items() if value is not None}
        if surface == "messages":
            cached = usage["cache_read_input_tokens"]
            total = usage["input_tokens"] + cached + usage.get("cache_creation_input_tokens", 0)
        else:
            name = "prompt_tokens" if surface == "chat" else "input_tokens"
            total, cached = usage[name], usage[f"{name}_details"]["cached_tokens"]
        output = usage["completion_tokens" if surface == "chat" else "output_tokens"]
        assert {"input": total, "cached": cached, "output": output} == pool.upstream.last.usage
        assert cached > 4000
        logged = await pool.gateway.logged(reply)
        assert [logged[f"{name}_tokens"] for name in ("input", "cached", "output")] == [total, cached, OUTPUT_TOKENS]


@each_kind()
async def test_a_stream_survives_arriving_in_small_pieces(pool, kind):
    def crumble(turn):
        whole = b"".join(turn.events())
        return [whole[start : start + 13] for start in range(0, len(whole), 13)]

    pool.upstream.calls, pool.upstream.thinks, pool.upstream.always = CALLS, True, edited_stream(crumble)
    assert await LOOPS["chat"](pool.gateway, pool.model, True) == ANSWER
    assert pool.upstream.last.prompt.results == RESULTS


@pytest.mark.pool(speaks("messages"))
async def test_parallel_calls_without_text_get_chat_indexes_from_zero(pool):
    pool.upstream.calls = CALLS
    for pool.upstream.thinks in (False, True):
        reply, arguments = await ask(pool, "chat", stream=True, tools=TOOLS["chat"]), {}
        for choice in [choice for chunk in reply.events[:-1] for choice in chunk["choices"]]:
            for call in choice["delta"].get("tool_calls", []):
                arguments[call["index"]] = arguments.get(call["index"], "") + call["function"].get("arguments", "")
        assert {index: json.loads(text) for index, text in arguments.items()} == {0: CALLS[0][1], 1: CALLS[1][1]}


@each_kind([kind for kind in KINDS if kind != "responses"])
async def test_namespaced_and_freeform_tools_come_back_as_they_were_declared(pool, kind):
    def calls(prompt):
        function, freeform = prompt.tools
        (parameter,) = prompt.tools[freeform]["properties"]
        return [(function, {"city": "Oslo"}), (freeform, {parameter: patch})]

    patch, pool.upstream.calls = '*** Begin\n"é"\n', calls
    freeform = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "x"}}
    namespace = {"type": "namespace", "name": "ops", "description": "Tools.", "tools": [*TOOLS["responses"], freeform]}
    items = [{"type": "additional_tools", "role": "developer", "tools": [namespace]}, user(QUESTION)]
    reply = await ask(pool, "responses", input=items, store=False, stream=True)
    made = [event["item"] for event in reply.events if event["type"] == "response.output_item.done"]
    function, custom = [item for item in made if "call_id" in item]
    assert (function["type"], function["namespace"], function["name"]) == ("function_call", "ops", "weather")
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "patch", patch)

    outputs = [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "ok"} for c in (function, custom)]
    assert said("responses", await ask(pool, "responses", input=[*items, *made, *outputs], store=False)) == ANSWER
    prompt = pool.upstream.last.prompt
    assert prompt.calls == calls(prompt)


@each_kind(["responses", "messages"])
async def test_a_request_in_the_upstreams_own_format_passes_through(pool, kind):
    schema = {"type": "object", "properties": {"z": {"maximum": 2**70}, "a": {"x-unknown": 1.0}}}
    tool = {"type": "function", "name": "f", "parameters": schema}
    fields = {"tools": [tool if kind == "responses" else {"name": "f", "input_schema": schema}], "stream": True}
    fields |= {"prompt_cache_key": "mine"} if kind == "responses" else {}
    written = []
    pool.upstream.script(edited_stream(lambda turn: written.extend(turn.events()) or written))
    reply = await ask(pool, kind, "Hi", **fields)
    assert json.dumps(pool.upstream.last.body) == json.dumps(request_body(kind, KINDS[kind][2], "Hi", **fields))
    assert reply.body == b"".join(written)


@pytest.mark.pool(speaks("messages"))
async def test_anthropic_gets_the_clients_version_and_betas_but_not_its_key(pool):
    headers = {"anthropic-version": OLD_VERSION, "anthropic-beta": BETAS[1], "x-api-key": "dummy-client-key"}
    fields = {"temperature": 0.5, "context_management": {"edits": []}}
    reply = await ask(pool, "messages", key=None, headers=headers, path=PATHS["messages"] + "?beta=true", **fields)
    assert said("messages", reply) == ANSWER
    assert "dummy-client-key" not in str(list(pool.upstream.last.headers.values()))


@pytest.mark.pool(speaks("messages"))
async def test_sampling_fields_from_openai_clients_do_not_trip_anthropic(pool):
    for surface in ("chat", "responses"):
        reply = await ask(pool, surface, temperature=0.5)
        assert said(surface, reply) == ANSWER
        assert "temperature" in pool.upstream.last.body or "temperature" in reply.headers["x-warmgate-dropped"]


@pytest.mark.pool(speaks("invoke"))
async def test_claude_on_bedrock_gets_native_messages_with_only_the_betas_it_knows(pool):
    headers = {"anthropic-beta": f"claude-code-20250219,{BETAS[0]},prompt-caching-scope-2026-01-05"}
    for stream, route in ((True, "invoke-with-response-stream"), (False, "invoke")):
        assert said("messages", await ask(pool, "messages", headers=headers, stream=stream)) == ANSWER
        assert (pool.upstream.last.route, pool.upstream.last.body["anthropic_beta"]) == (route, [BETAS[0]])


@pytest.mark.pool(speaks("invoke", [{"auth": {"type": "aws"}, "region": REGION}]))
async def test_bedrock_requests_are_signed_with_the_environments_credentials(pool):
    for surface in SURFACES:
        assert said(surface, await ask(pool, surface, stream=True)) == ANSWER
        assert pool.upstream.last.headers["authorization"].startswith("AWS4-HMAC-SHA256 ")


@each_kind()
async def test_tokens_are_counted_by_anthropic_and_estimated_elsewhere(pool, kind):
    count = anthropic_client(pool.gateway).messages.count_tokens
    tokens = (await count(model=pool.model, messages=[user(prose(8000))], tools=TOOLS["messages"])).input_tokens
    if kind == "messages":
        assert (pool.upstream.last.route, pool.upstream.last.usage) == ("messages/count_tokens", {"input": tokens})
    assert 1000 < tokens < 4000
    assert not any(seen.usage and "output" in seen.usage for seen in pool.upstream.requests)


@pytest.mark.pool(speaks("gemini", target={"model": "gemini-embedding-001"}))
async def test_embeddings_on_gemini(pool):
    create = pool.gateway.openai().embeddings.create
    reply = await create(model=pool.model, input=["One", "Two"])
    assert [(row.index, row.embedding) for row in reply.data] == [(0, VECTOR), (1, VECTOR)]
    assert pool.upstream.last.prompt.texts == ["One", "Two"]
    reply = await create(model=pool.model, input="One", dimensions=2, encoding_format="float")
    assert [row.embedding for row in reply.data] == [VECTOR[:2]]
    tokens = await pool.gateway.post("/v1/embeddings", {"model": pool.model, "input": [[1, 2]]})
    assert tokens.code == (400, "bad_request")
