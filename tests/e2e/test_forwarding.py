"""What reaches the upstream: its URL, its key, its headers and the client's own bytes."""

import gzip
import json
import zlib

import pytest

from tests.support import scripts
from tests.support.pools import UPSTREAM_KEY, provider, user
from tests.support.upstream import ANSWER, MODEL

CHAT = "/v1/chat/completions"
LENIENT = {"allow": "*"}
BIG = b"123456789012345678901234567890"
ODD_FIELDS = b'"zeta":{"b":1,"a":[%b,1.10,-0.0,1e2]},"seed":%b,"alpha":"caf\\u00e9 \xf0\x9f\x8c\xa7\\/"' % (BIG, BIG)


def url_case(url, base_path):
    spec = provider([{"url": url}], "openai_compatible", upstream={"base_path": base_path})
    return pytest.param(base_path, id=url, marks=pytest.mark.pool(spec))


@pytest.mark.parametrize(
    "base_path",
    [
        url_case("{origin}", "/v1"),
        url_case("{origin}/", "/v1"),
        url_case("{origin}/v1", "/v1"),
        url_case("{origin}/v1/", "/v1"),
        url_case("{origin}/v1/chat/completions", "/v1"),
        url_case("{origin}/api/v4", "/api/v4"),
        url_case("{origin}/v1beta/openai/", "/v1beta/openai"),
        url_case("{origin}/team/llm", "/team/llm/v1"),
    ],
)
async def test_a_url_gets_exactly_one_version_segment(pool, base_path):
    assert (await pool.chat()).status == 200
    assert pool.upstream.last.path == f"{base_path}/chat/completions"


@pytest.mark.pool(
    provider(
        [{"api_version": "2024-10-21", "model_map": {MODEL: "east 1"}}, {"model_map": {MODEL: "west"}}],
        "azure",
        upstream={"models": ["east 1", "west"]},
    )
)
async def test_each_azure_endpoint_has_its_own_version_and_deployment(pool):
    assert [pool.served(await pool.chat(on=index)) for index in (0, 1)] == [0, 1]
    dated, v1 = (upstream.last for upstream in pool.upstreams)
    assert (dated.path, dated.query) == ("/openai/deployments/east%201/chat/completions", {"api-version": "2024-10-21"})
    assert (v1.path, v1.query, v1.body["model"]) == ("/openai/v1/chat/completions", {}, "west")
    assert dated.headers["api-key"] == UPSTREAM_KEY


PARAMS = {
    "drop": ["logit_bias"],
    "rename": {"max_tokens": "max_completion_tokens"},
    "default": {"temperature": 0.2, "top_p": 0.9},
    "override": {"store": False},
}


@pytest.mark.pool(provider(target={"params": PARAMS}), provider(), mode="fixed_order")
async def test_params_apply_to_their_own_target_only(pool):
    pool.upstream.script(scripts.fail(500))
    asked = {"logit_bias": {"1": 2}, "max_tokens": 7, "temperature": 1, "store": True}
    assert pool.served(await pool.chat([user("Hi")], **asked)) == 1
    common = {"model": MODEL, "messages": [user("Hi")]}
    changed = {"max_completion_tokens": 7, "temperature": 1, "top_p": 0.9, "store": False}
    assert [upstream.last.body for upstream in pool.upstreams] == [common | changed, common | asked]


@pytest.mark.pool(provider([{"model_map": {MODEL: "same"}}], upstream=LENIENT | {"models": ["same"]}), aliases=["same"])
async def test_a_body_that_needs_no_change_is_sent_as_it_came(pool):
    body = b'{ "messages" : [{"role":"user","content":"Hi"}],\n\t%b, "model":"same" }' % ODD_FIELDS
    assert (await pool.gateway.post(CHAT, body)).status == 200
    assert pool.upstream.last.raw == body


@pytest.mark.pool(provider(upstream=LENIENT))
@pytest.mark.parametrize("stream", [b"false", b"true"])
async def test_order_numbers_and_unknown_fields_survive_an_edit(pool, stream):
    messages = b'"messages":[{"content":"Hi","role":"user","extra":%b}]' % BIG
    body = b'{%b,"session_id":"s",%b,"model":"%b","stream":%b}' % (ODD_FIELDS, messages, pool.model.encode(), stream)
    assert (await pool.gateway.post(CHAT, body)).status == 200
    assert pool.upstream.last.raw.startswith(b'{%b,%b,"model":"%b",' % (ODD_FIELDS, messages, MODEL.encode()))


async def test_a_reply_is_passed_on_as_it_came(pool):
    body = b'{ "choices":[],  %b }\n' % ODD_FIELDS
    pool.upstream.script(scripts.reply(body))
    assert (await pool.chat()).body == body


async def test_stream_events_are_passed_on_as_they_came(pool):
    pieces = [
        b'data: {"choices":[{"delta":{"content":"a"}}], %b}\n\n' % ODD_FIELDS,
        b'data: {%b,"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n' % ODD_FIELDS,
        b"data: [DONE]\n\n",
    ]
    pool.upstream.script(scripts.stream(*pieces))
    assert (await pool.chat(stream=True)).body == b"".join(pieces)


PRIVATE = dict.fromkeys(
    ["cacheAffinityKey", "cache_affinity_key", "sessionId", "session_id", "conversationId", "conversation_id"], "k"
) | {"messageHashes": ["h"], "message_hashes": ["h"]}


@pytest.mark.parametrize("blank", [False, True])
async def test_fields_for_the_gateway_are_removed(pool, blank):
    fields = dict.fromkeys(PRIVATE) if blank else PRIVATE
    assert (await pool.chat(prompt_cache_key="kept", **fields)).status == 200
    assert list(pool.upstream.last.body) == ["model", "messages", "prompt_cache_key"]
    assert (await pool.gateway.post("/v1/embeddings", {"model": pool.model, "input": "a"} | fields)).status == 200


@pytest.mark.pool(provider([{"headers": {"OpenAI-Project": "ours"}}]))
async def test_the_clients_credentials_and_routing_headers_stay_behind(pool):
    names = ["x-api-key", "api-key", "cookie", "openai-organization", "openai-project", "x-warmgate-affinity-key"]
    assert (await pool.chat(key="theirs", headers=dict.fromkeys(names, "theirs"))).status == 200
    headers = pool.upstream.last.headers
    assert (headers["authorization"], headers["openai-project"]) == (f"Bearer {UPSTREAM_KEY}", "ours")
    assert not [name for name, value in headers.items() if "theirs" in value]


@pytest.mark.pool(provider([{"url": "http://localhost:{port}"}]))  # cookie jars ignore numeric hosts anyway
async def test_an_upstreams_cookies_go_nowhere(pool):
    pool.upstream.script(scripts.reply({"choices": []}, headers={"set-cookie": "account=ours; Path=/"}))
    assert "set-cookie" not in (await pool.chat()).headers
    assert (await pool.chat()).status == 200
    assert "cookie" not in pool.upstream.last.headers


async def test_a_redirect_is_not_followed(pool, upstreams):
    elsewhere = upstreams()
    pool.upstream.always = scripts.reply(b"", 307, {"location": f"{elsewhere.url}/chat/completions"})
    assert (await pool.chat()).code == (502, "upstream_error")
    assert not elsewhere.requests


def in_two_members(data):
    return gzip.compress(data[:30_000]) + gzip.compress(data[30_000:])


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("gzip", in_two_members), ("deflate", zlib.compress)]
)
async def test_a_compressed_request_is_unpacked(pool, encoding, pack):
    body = pack(
        json.dumps(pool.body() | {"messages": [{"role": "user", "content": str(list(range(12_000)))}]}).encode()
    )
    assert (await pool.gateway.post(CHAT, body, headers={"content-encoding": encoding})).text == ANSWER
    assert "content-encoding" not in pool.upstream.last.headers


async def test_a_compressed_reply_keeps_truthful_headers(pool):
    body = json.dumps({"choices": [{"message": {"content": "a" * 5000}}]}).encode()
    pool.upstream.script(scripts.reply(gzip.compress(body), headers={"content-encoding": "gzip"}))
    assert (await pool.chat(headers={"accept-encoding": "identity"})).body == body


async def test_a_prompt_of_several_megabytes_is_served(pool):
    messages = [user("word " * 1_000_000)]
    assert (await pool.chat(messages, stream=True)).text == ANSWER
    assert pool.upstream.last.body["messages"] == messages


@pytest.mark.parametrize("content_type", ["application/json; charset=utf-8", "application/x-www-form-urlencoded"])
async def test_json_is_served_as_curl_labels_it(pool, content_type):
    assert (await pool.gateway.post(CHAT, pool.body(), headers={"content-type": content_type})).text == ANSWER
