"""Comments fill a stream's silences, so that a balancer does not take it for dead."""

import asyncio

import anthropic
import openai
import pytest

from tests.support.gateways import Reply
from tests.support.pools import Pool, provider
from tests.support.scripts import Gate, close, edited_stream, fail, interrupted
from tests.support.upstream import ANSWER

ENV = {"WARMGATE_STREAM_KEEPALIVE": "0.05"}
COMMENT = b": keep-alive\n\n"
SURFACES = ["chat/completions", "messages", "responses"]
each_surface = pytest.mark.parametrize("surface", SURFACES)


def open_stream(pool, surface):
    body = {"model": pool.model, "input": "Hi"} if surface == "responses" else pool.body(max_tokens=9)
    return pool.gateway.open("POST", f"/v1/{surface}", json=body | {"stream": True})


async def comments_while_held(response, gate):
    """Read until two comments have come after the upstream reached the gate; then open it."""
    seen = b""
    while not gate.arrived:
        seen += await response.content.readany()
    for _ in range(2):
        seen += await response.content.readuntil(COMMENT)
    gate.release()
    return seen


def text_of(reply, surface):
    if surface == "messages":
        return "".join(event["delta"]["text"] for event in reply.events if event["type"] == "content_block_delta")
    if surface == "responses":
        return "".join(event["delta"] for event in reply.events if event["type"] == "response.output_text.delta")
    return reply.text


def held_inside_an_event(gate):
    def edit(turn):
        opening, first, second, *rest = turn.events()
        return [opening, first, second[:30], gate, second[30:], *rest]

    return edited_stream(edit)


@each_surface
@pytest.mark.pool(provider(2, type="openai_compatible"), mode="fixed_order")
async def test_before_output_across_a_failover_and_mid_stream(pool, surface):
    middle = Gate()
    first, second = Gate(fail(503)), Gate(held_inside_an_event(middle))
    pool.upstreams[0].script(first)
    pool.upstreams[1].script(second)
    async with open_stream(pool, surface) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream")
        before = await comments_while_held(response, first) + await comments_while_held(response, second)
        body = before + await comments_while_held(response, middle) + await response.read()
    assert before.replace(COMMENT, b"") == b""
    assert text_of(Reply(200, response.headers, body), surface) == ANSWER
    assert all(event == COMMENT[:-2] or b"keep-alive" not in event for event in body.split(b"\n\n"))


@each_surface
@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.pool(provider(type="openai_compatible"))
async def test_a_later_failure_travels_inside_the_stream(pool, surface, has_begun):
    gate = Gate(fail(500))
    pool.upstream.script(edited_stream(lambda turn: [*list(turn.events())[:2], gate, close]) if has_begun else gate)
    async with open_stream(pool, surface) as response:
        reply = Reply(200, response.headers, await comments_while_held(response, gate) + await response.read())
    last = reply.events[-1]
    assert "error" in last or last["type"] in ("error", "response.failed"), last
    assert (await pool.gateway.logged(reply))["code"] == "upstream_error"


@each_surface
@pytest.mark.pool(provider(type="openai_compatible"))
async def test_the_sdks_skip_comments_and_raise_on_the_failure(pool, surface):
    async def call(gate):
        pool.upstream.script(gate)
        if surface == "messages":
            client = anthropic.AsyncAnthropic(base_url=pool.gateway.url, **pool.gateway.sdk_options())
            stream = await client.messages.create(**pool.body(max_tokens=9), stream=True)
        elif surface == "responses":
            stream = await pool.gateway.openai().responses.create(model=pool.model, input="Hi", stream=True)
        else:
            stream = await pool.gateway.openai().chat.completions.create(**pool.body(), stream=True)
        gate.release()  # the headers have come, so a comment has
        return [event async for event in stream]

    assert len(await call(Gate())) > 5
    with pytest.raises((openai.APIError, anthropic.APIError)):
        await call(Gate(fail(500)))


async def test_zero_turns_them_off(gateways):
    pool = Pool("chat")
    with pool.upstream:
        pool.replicas = [gateways(pool.catalog(), env={"WARMGATE_STREAM_KEEPALIVE": "0"})]
        pool.upstream.script(interrupted(2, 0.3))
        reply = await asyncio.wait_for(pool.chat(stream=True), 30)
    assert reply.text == ANSWER and COMMENT not in reply.body
