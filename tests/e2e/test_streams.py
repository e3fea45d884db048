"""A stream arrives whole, promptly and counted however the upstream frames it, and never ends in a made-up success."""

import json

import openai
import pytest

from tests.support import scripts
from tests.support.pools import provider
from tests.support.processes import eventually
from tests.support.scripts import edited_stream, interrupted, stream
from tests.support.upstream import ANSWER, DONE, OPENING, WORDS, chunk, error_body, event

TEXT = "café 🌧 \u2028 end"
USAGE = {"prompt_tokens": 70, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 64}}


def bytewise(data):
    """Pieces of one byte, with pauses wherever a character or a line ending could be split."""
    for index in range(len(data)):
        yield data[index : index + 1]
        if data[index] >= 0x80 or data[index] in b"\r\n":
            yield 0.001


async def assert_counted(pool, **expected):
    async def counted():
        metrics = await pool.gateway.metrics()
        assert {
            kind: metrics.sum("warmgate_tokens_total", model=pool.model, kind=kind) for kind in expected
        } == expected
        return True

    await eventually(counted, timeout=10)


async def test_characters_split_across_reads_arrive_whole(pool):
    arguments = json.dumps({"city": TEXT}, ensure_ascii=False)
    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    events = [OPENING, chunk({"content": TEXT}), chunk({"tool_calls": [call]}), chunk(finish="tool_calls"), DONE]
    pool.upstream.script(stream(*bytewise(b"".join(events))))
    async with pool.gateway.openai().chat.completions.stream(**pool.body()) as chunks:
        message = (await chunks.get_final_completion()).choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (TEXT, arguments)


FRAMINGS = {
    "ordinary": lambda data: [data],
    "CRLF": lambda data: [data.replace(b"\n", b"\r\n")],
    "CRLF byte by byte": lambda data: bytewise(data.replace(b"\n", b"\r\n")),
    "CR": lambda data: [data.replace(b"\n", b"\r")],
    "no space": lambda data: [data.replace(b"data: ", b"data:")],
    "comments": lambda data: [data.replace(b"data: ", b": ping\n\n: ping\ndata: ")],
    "ids": lambda data: [data.replace(b"data: ", b"id: 1\ndata: ")],
    "extra blank lines": lambda data: [data.replace(b"\n\n", b"\n\n\n")],
    "byte order mark": lambda data: [b"\xef\xbb\xbf" + data],
    "no last blank line": lambda data: [data.rstrip()],
    "no [DONE]": lambda data: [data.removesuffix(DONE)],
}


@pytest.mark.parametrize("frame", FRAMINGS.values(), ids=list(FRAMINGS))
async def test_any_framing_gives_the_same_events_and_usage(pool, frame):
    events = [OPENING, *(chunk({"content": word}) for word in WORDS), chunk(finish="stop"), chunk(usage=USAGE)]
    pool.upstream.script(stream(*frame(b"".join([*events, DONE]))))
    body = pool.body(stream=True, stream_options={"include_usage": True})
    received = [each.to_dict() async for each in await pool.gateway.openai().chat.completions.create(**body)]
    assert received == [json.loads(each[5:]) for each in events]
    await assert_counted(pool, input=70, cached=64, output=9)


ENDINGS = {
    "in a chunk of its own": [chunk(finish="stop"), 0.05, chunk(usage=USAGE)],
    "beside the finish reason": [chunk(finish="stop", usage=USAGE)],
    "with null choices": [chunk(finish="stop"), chunk(usage=USAGE, choices=None)],
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=list(ENDINGS))
@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}], ids=str)
async def test_usage_is_always_counted_and_forwarded_only_if_asked_for(pool, ending, options):
    pool.upstream.script(stream(OPENING, chunk({"content": "Hi"}), *ending, DONE))
    reply = await pool.chat(stream=True, stream_options=options)
    assert pool.upstream.last.body["stream_options"] == {"include_usage": True}
    *chunks, done = reply.events
    assert [each["usage"] for each in chunks if each.get("usage")] == [USAGE] * (options == {"include_usage": True})
    assert (reply.text, done) == ("Hi", "[DONE]")
    assert reply.body.count(b'"stop"') == 1
    await assert_counted(pool, input=70, cached=64, output=9)


CUTS = {
    "body ends": scripts.truncated(4),
    "connection closes": interrupted(4, scripts.close),
    "ends inside an event": stream(OPENING, chunk({"content": "Hello from the"}), 0.02, b'data: {"choices": [{"del'),
    "garbage": stream(OPENING, chunk({"content": "Hello from the"}), 0.02, b"data: <html>\n\n", DONE),
    "error, then [DONE]": stream(
        OPENING, chunk({"content": "Hello from the"}), 0.02, event(error_body("Engine died", 500)), DONE
    ),
    "error in the same read as the output": stream(
        OPENING, chunk({"content": "Hello"}), 0.05, chunk({"content": " from the"}) + event(error_body("Died", 500))
    ),
}


@pytest.mark.pool(provider(2), mode="fixed_order")
@pytest.mark.parametrize("cut", CUTS.values(), ids=list(CUTS))
async def test_a_stream_cut_after_output_ends_in_an_error(pool, cut):
    pool.upstream.always = cut
    reply = await pool.chat(stream=True)
    assert (reply.status, reply.text, pool.counts()) == (200, "Hello from the", [1, 0])
    assert reply.events[-1]["error"]["code"] == "upstream_error"
    assert b"[DONE]" not in reply.body
    assert "upstream_error" in (await pool.gateway.logged(reply)).values()


@pytest.mark.parametrize("route", ["chat", "completions"])
async def test_the_sdk_raises_on_a_cut_stream(pool, route):
    pool.upstream.always = scripts.truncated(4)
    client = pool.gateway.openai()
    if route == "chat":
        chunks = await client.chat.completions.create(**pool.body(stream=True))
    else:
        chunks = await client.completions.create(model=pool.model, prompt="Once", stream=True)
    with pytest.raises(openai.APIError) as caught:
        [each async for each in chunks]
    assert caught.value.code == "upstream_error"


@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
async def test_each_event_is_delivered_before_the_next_exists(pool, gzip):
    gates = [scripts.Gate() for _ in WORDS]

    def gated(turn):
        events = turn.events()
        yield next(events)
        for gate in gates:
            yield from (next(events), gate)
        yield from events

    pool.upstream.script(edited_stream(gated, gzip=gzip))
    async with pool.open() as response:
        assert response.content_type == "text/event-stream"
        assert not {"content-encoding", "content-length"} & {name.lower() for name in response.headers}
        for word, gate in zip(WORDS, gates, strict=True):
            await response.content.readuntil(json.dumps(word).encode())
            gate.release()
        assert (await response.content.read()).endswith(DONE)
    await assert_counted(pool, input=pool.upstream.reported["input_tokens"], output=len(WORDS))


async def test_an_empty_answer_is_an_answer(pool):
    pool.upstream.script(stream(OPENING, chunk(finish="length"), DONE))
    reply = await pool.chat(stream=True)
    assert (reply.status, reply.text, reply.attempts, reply.events[-1]) == (200, "", 1, "[DONE]")


async def test_an_event_of_megabytes_passes(pool):
    text = "x" * 3_000_000
    pool.upstream.script(stream(OPENING, chunk({"content": text}), chunk(finish="stop"), DONE))
    assert (await pool.chat(stream=True)).text == text


async def test_text_that_looks_like_protocol_is_only_text(pool):
    text = '\n\ndata: [DONE]\n\n{"error": {"message": "no"}, "usage": {"prompt_tokens": 1}}'
    pool.upstream.script(interrupted(2, chunk({"content": text})))
    assert (await pool.chat(stream=True)).text == ANSWER.replace(WORDS[0], WORDS[0] + text)


async def test_the_reply_ends_at_done_though_the_upstream_lingers(pool):
    pool.upstream.script(edited_stream(lambda turn: [*turn.events(), scripts.hang]))
    assert (await pool.chat(stream=True)).text == ANSWER


async def test_a_connection_is_reused_after_a_stream(pool):
    for _ in range(6):
        assert (await pool.chat(stream=True)).text == ANSWER
        await pool.until_idle()
    assert len({seen.connection for seen in pool.upstream.requests}) < 4


async def test_more_than_a_hundred_streams_run_at_once(pool):
    async with pool.busy(130):
        assert pool.upstream.active == 130
