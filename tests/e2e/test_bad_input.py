"""Bad input gets a 4xx in OpenAI's shape that names the cause, reaches no upstream and leaves nothing booked."""

import asyncio
import gzip
import json
import zlib

import psutil
import pytest

from tests.support.pools import user

LIMIT = 1 << 20
ENV = {"WARMGATE_MAX_BODY_BYTES": LIMIT}
CHAT = "/v1/chat/completions"
FORM = {"content-type": "multipart/form-data; boundary=edge"}


def assert_refused(pool, reply, code, cause=""):
    assert reply.code == code
    assert cause.lower() in reply.json["error"]["message"].lower()
    assert len(reply.body) < 1000 and reply.headers["x-request-id"]
    assert pool.counts() == [0]


def with_field(pool, raw):
    return json.dumps(pool.body()).encode()[:-1] + b', "extra": %b}' % raw


def form(*parts):
    head = b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return b"".join(head % part for part in parts) + b"--edge--\r\n"


MALFORMED = {
    "empty": lambda pool: b"",
    "text": lambda pool: b"hello",
    "cut short": lambda pool: json.dumps(pool.body()).encode()[:-9],
    "trailing bytes": lambda pool: json.dumps(pool.body()).encode() + b"}",
    "array": lambda pool: b"[]",
    "null": lambda pool: b"null",
    "not UTF-8": lambda pool: with_field(pool, b'"\xff\xfe"'),
    "UTF-16": lambda pool: json.dumps(pool.body()).encode("utf-16"),
    "NaN": lambda pool: with_field(pool, b"NaN"),
    "deep arrays": lambda pool: with_field(pool, b"[" * 100_000 + b"]" * 100_000),
    "deep objects": lambda pool: with_field(pool, b'{"a":' * 50_000 + b"1" + b"}" * 50_000),
    "never closed": lambda pool: b"[" * 500_000,
}


@pytest.mark.parametrize("make", MALFORMED.values(), ids=list(MALFORMED))
async def test_malformed_json(pool, make):
    for path in (CHAT, "/v1/embeddings", "/v1/rerank"):
        assert_refused(pool, await pool.gateway.post(path, make(pool)), (400, "bad_request"), "JSON")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
async def test_a_body_in_another_encoding(pool, encoding):
    body = json.dumps(pool.body([user("café")]), ensure_ascii=False).encode(encoding)
    assert_refused(pool, await pool.gateway.post(CHAT, body), (400, "bad_request"), "must be in UTF-8")


@pytest.mark.parametrize("place", ["messages", "tools", "metadata", "stream_options"])
async def test_no_depth_of_nesting_is_an_internal_error(pool, place):
    """Each JSON library has a limit of its own, and a body may fall between two of them."""
    wrap = {
        "messages": b'"messages":[{"role":"user","content":[{"type":"odd","odd":%b}]}]',
        "tools": b'"messages":[{"role":"user","content":"Hi"}],"tools":[{"function":%b}]',
        "metadata": b'"messages":[{"role":"user","content":"Hi"}],"metadata":{"user_id":%b}',
        "stream_options": b'"messages":[{"role":"user","content":"Hi"}],"stream":true,"stream_options":{"a":%b}',
    }[place]
    for depth in (100, 250, 260, 500, 980, 1000, 1018, 1030):
        body = b'{"model":"%b",%b}' % (pool.model.encode(), wrap % (b"[" * depth + b"]" * depth))
        assert (await pool.gateway.post(CHAT, body)).status in (200, 400), depth


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("model", value) for value in (None, "", 5, ["chat"], {"name": "chat"})),
        *(("messages", value) for value in (None, "Hi", 5, user("Hi"), ["Hi"], [None], [user(5)])),
        *(("stream", value) for value in ("true", 1, [])),
        *(("stream_options", value) for value in ("usage", [1], True)),
        *(("tools", value) for value in ("all", 5)),
        *((name, {"a": 1}) for name in ("session_id", "conversationId", "cache_affinity_key", "prompt_cache_key")),
        *(("message_hashes", value) for value in ("abc", {"a": 1}, [["a"]])),
    ],
    ids=str,
)
async def test_a_wrong_type_in_a_field_that_is_read(pool, field, value):
    reply = await pool.gateway.post(CHAT, pool.body(stream=True) | {field: value})
    assert_refused(pool, reply, (400, "bad_request"), field)
    assert reply.json["error"]["param"].startswith(field)


@pytest.mark.parametrize(("path", "field"), [("/v1/completions", "prompt"), ("/v1/embeddings", "input")])
async def test_a_wrong_type_of_prompt(pool, path, field):
    assert_refused(pool, await pool.gateway.post(path, {"model": pool.model, field: 5}), (400, "bad_request"), field)


async def test_odd_values_in_optional_hints_are_never_an_internal_error(pool):
    for value in (None, True, -1, 1e308, "", "soon", "9" * 400 + "h", [], [[]], {"ttl": []}, {"ttl": "-5m"}):
        marked = user([{"type": "text", "text": "Hi", "cache_control": value}, value, {"type": "text", "text": value}])
        for fields in (
            {"messages": [marked]},
            {"messages": [{"role": value, "content": "Hi", "tool_calls": value}]},
            {"metadata": value},
            {"metadata": {"user_id": value, "session_id": value}},
            {"prompt_cache_options": value, "prompt_cache_retention": value},
            {"n": value, "max_tokens": value, "max_completion_tokens": value, "stream": True},
        ):
            assert (await pool.chat(**fields)).status in (200, 400), fields


async def test_a_missing_model(pool):
    for path in (CHAT, "/v1/completions", "/v1/embeddings", "/v1/images/generations"):
        reply = await pool.gateway.post(path, {"messages": [user("Hi")], "prompt": "Hi", "input": "Hi"})
        assert_refused(pool, reply, (400, "bad_request"), "model")
    reply = await pool.gateway.post("/v1/audio/transcriptions", form((b"file", b"RIFF")), headers=FORM)
    assert_refused(pool, reply, (400, "bad_request"), "model")


async def test_an_unknown_model(pool):
    assert_refused(pool, await pool.chat(model="absent"), (404, "model_not_found"), "absent")
    for name in ("x" * 100_000, "a\r\nx-injected: 1", "\x00"):
        reply = await pool.chat(model=name)
        assert reply.code in [(404, "model_not_found"), (400, "bad_request")]
        assert len(reply.body) < 1000 and "x-injected" not in reply.headers


@pytest.mark.parametrize(
    "extra",
    [
        b'1, "model": "other"',
        b'1, "mod\\u0065l": "other"',
        b'1, "Model": "other"',
        b'1, "MESSAGES": []',
        b'1, "Previous_Response_ID": "resp_1"',
        b'{"file_id": "file-1", "file_id": null}',
    ],
)
async def test_a_field_that_comes_twice_or_in_another_case(pool, extra):
    for path in (CHAT, "/v1/images/edits", "/v1/responses"):
        assert_refused(pool, await pool.gateway.post(path, with_field(pool, extra)), (400, "bad_request"), "body")


async def test_too_many_fields_at_the_top_level(pool):
    reply = await pool.chat(**{f"field_{number}": 1 for number in range(1000)})
    assert_refused(pool, reply, (400, "bad_request"), "at most 1000 fields")


async def test_a_malformed_form(pool):
    whole = form((b"model", pool.model.encode()), (b"file", b"RIFF"))
    for body, headers in [
        (whole[:-12], FORM),
        (b"", FORM),
        (whole, {"content-type": "multipart/form-data"}),
        (form((b"model", pool.model.encode()), (b"model", b"other")), FORM),
        (form(*[(b"a", b"")] * 5000), FORM),
    ]:
        reply = await pool.gateway.post("/v1/audio/transcriptions", body, headers=headers)
        assert_refused(pool, reply, (400, "bad_request"), "form")


async def test_an_unknown_route_or_method(pool):
    for method, path in [("GET", "/v1/absent"), ("GET", "/absent"), ("GET", CHAT), ("DELETE", CHAT)]:
        reply = await pool.gateway.request(method, path)
        assert reply.code[0] in (404, 405) and reply.headers["x-request-id"]
    assert (await pool.gateway.admin("POST", "/admin/v1/absent", pool.body())).code == (404, "not_found")
    assert pool.counts() == [0]


@pytest.mark.parametrize("path", ["/v1/../admin", "/v1/%2e%2e/admin", "/v1/a%2f..%2f..%2fadmin", "/v1/a%3fkey=1"])
async def test_a_relayed_path_cannot_leave_the_upstreams_base(pool, path):
    body = json.dumps(pool.body()).encode()
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (path.encode(), len(body))
    assert await raw_status(pool, head + body) in (400, 404)
    assert pool.counts() == [0]


async def raw_status(pool, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", pool.gateway.port)
    try:
        writer.write(data)
        return int((await asyncio.wait_for(reader.readline(), 20)).split()[1])
    finally:
        writer.close()


def of_size(pool, size):
    body = json.dumps(pool.body([user("x")])).encode()
    return body.replace(b'"x"', b'"%b"' % (b"x" * (size - len(body) + 1)))


async def test_the_size_limit_is_exact_before_and_after_decompression(pool):
    packed = {"content-encoding": "gzip"}
    over, within = of_size(pool, LIMIT + 1), of_size(pool, LIMIT)
    assert_refused(pool, await pool.gateway.post(CHAT, over), (413, "body_too_large"))
    assert_refused(pool, await pool.gateway.post(CHAT, gzip.compress(over), headers=packed), (413, "body_too_large"))
    assert (await pool.gateway.post(CHAT, within)).status == 200
    assert (await pool.gateway.post(CHAT, gzip.compress(within), headers=packed)).status == 200


async def test_a_declared_size_over_the_limit_is_refused_before_the_body_is_sent(pool):
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10000000000\r\n\r\n"
    assert await raw_status(pool, head) == 413


async def test_a_chunked_body_or_a_form_over_the_limit(pool):
    async def chunks():
        for _ in range(40):
            yield b" " * (LIMIT // 32)

    assert_refused(pool, await pool.gateway.request("POST", CHAT, data=chunks()), (413, "body_too_large"))
    upload = form((b"model", pool.model.encode()), (b"file", b"x" * LIMIT))
    reply = await pool.gateway.post("/v1/audio/transcriptions", upload, headers=FORM)
    assert_refused(pool, reply, (413, "body_too_large"))


@pytest.mark.parametrize(("encoding", "wbits"), [("gzip", 31), ("deflate", 15)])
async def test_a_compression_bomb_is_not_unpacked(pool, encoding, wbits):
    packer = zlib.compressobj(9, wbits=wbits)
    first, megabyte = (packer.compress(b" " * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    process = psutil.Process(pool.gateway.pid)
    before = process.memory_info().rss
    reply = await pool.gateway.post(CHAT, first + megabyte * 900, headers={"content-encoding": encoding})
    assert_refused(pool, reply, (413, "body_too_large"))
    assert process.memory_info().rss - before < 100 << 20


async def test_a_body_that_cannot_be_decompressed(pool):
    body = json.dumps(pool.body()).encode()
    for encoding, data in [("gzip", body), ("gzip", gzip.compress(body)[:-20]), ("br", body), ("zstd", body)]:
        reply = await pool.gateway.post(CHAT, data, headers={"content-encoding": encoding})
        assert_refused(pool, reply, (400, "bad_request"))


async def test_bytes_that_are_not_http(pool):
    assert await raw_status(pool, b"\x16\x03\x01 not http\r\n\r\n") == 400
    assert (await pool.chat()).status == 200


async def test_headers_that_are_not_utf8(pool):
    body = json.dumps(pool.body()).encode()
    for name in (b"x-request-id", b"x-session-id", b"x-warmgate-affinity-key", b"x-warmgate-pin", b"authorization"):
        head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n%b: \xff\xfe\r\nContent-Length: %d\r\n\r\n"
        assert await raw_status(pool, head % (name, len(body)) + body) in (200, 400), name
