"""The four timeouts. In each test only one is short, and nothing else would ever end the request."""

import asyncio
import itertools
import socket

import pytest

from tests.support import scripts
from tests.support.pools import provider
from tests.support.processes import eventually
from tests.support.scripts import edited_stream, hang, interrupted, stream
from tests.support.upstream import ANSWER, OPENING, chunk

SHORT = 0.3


def forever(first, piece):
    return edited_stream(lambda _: itertools.chain([first], itertools.cycle([piece, 0.05])))


SILENCES = {
    "no headers": hang,
    "only headers": stream(hang),
    "only an opening": stream(OPENING, hang),
    "only comments": forever(OPENING, b": keep-alive\n\n"),
    "only empty deltas": forever(OPENING, chunk({"content": ""})),
}


@pytest.mark.pool(
    provider([{"url": "https://127.0.0.1:{port}"}], timeouts={"connect": SHORT}), provider(), mode="fixed_order"
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_connect(pool, streamed):
    pool.upstream.stop()
    with socket.create_server(("127.0.0.1", pool.upstream.port)):  # never accepts, so the handshake never ends
        reply = await pool.chat(stream=streamed)
    assert (pool.served(reply), reply.attempts) == (1, 2)


@pytest.mark.pool(provider(timeouts={"first_output": SHORT}), provider(), mode="fixed_order")
@pytest.mark.parametrize("silence", SILENCES.values(), ids=list(SILENCES))
async def test_first_output_fails_over(pool, silence):
    pool.upstream.always = silence
    reply = await pool.chat(stream=True)
    assert (pool.served(reply), reply.attempts, reply.text) == (1, 2, ANSWER)
    await eventually(lambda: pool.upstream.last.cancelled)


@pytest.mark.pool(provider(timeouts={"first_output": SHORT}), max_attempts=1)
async def test_first_output_with_nowhere_else_to_go(pool):
    pool.upstream.always = stream(OPENING, hang)
    assert (await pool.chat(stream=True)).code == (504, "upstream_timeout")


@pytest.mark.pool(provider(timeouts={"idle": SHORT}), provider(), mode="fixed_order")
async def test_idle_ends_a_stream_that_has_begun(pool):
    pool.upstream.always = interrupted(2, hang)
    reply = await pool.chat(stream=True)
    assert (reply.text, reply.events[-1]["error"]["code"], pool.counts()) == ("Hello", "upstream_timeout", [1, 0])
    await eventually(lambda: pool.upstream.last.cancelled)


@pytest.mark.pool(provider(timeouts={"idle": 1}))
async def test_idle_counts_from_the_last_output_and_only_after_the_first(pool):
    def unhurried(turn):
        events = turn.events()
        yield from (next(events), 1.2)
        for event in events:
            yield from (event, 0.15)

    pool.upstream.script(edited_stream(unhurried))
    reply = await pool.chat(stream=True)
    assert (reply.text, reply.events[-1]) == (ANSWER, "[DONE]")


@pytest.mark.pool(provider(timeouts={"first_output": SHORT, "idle": SHORT}))
async def test_a_request_that_is_not_streamed_has_no_first_output_or_idle_timeout(pool):
    async def slow(turn):
        await asyncio.sleep(2 * SHORT)
        return await turn.answer()

    pool.upstream.script(slow)
    reply = await pool.chat()
    assert (reply.text, reply.attempts) == (ANSWER, 1)


@pytest.mark.pool(provider(timeouts={"total": 1}))
async def test_total_ends_a_stream_that_never_pauses(pool):
    pool.upstream.always = forever(OPENING, chunk({"content": "more"}))
    assert (await pool.chat(stream=True)).events[-1]["error"]["code"] == "upstream_timeout"
    await eventually(lambda: pool.upstream.last.cancelled)


@pytest.mark.pool(provider(timeouts={"total": SHORT}))
@pytest.mark.parametrize(
    "silence",
    [hang, scripts.stream(b"{", hang, headers={"content-type": "application/json"})],
    ids=["no headers", "half a body"],
)
async def test_total_ends_a_request_that_is_not_streamed(pool, silence):
    pool.upstream.always = silence
    assert (await pool.chat()).code == (504, "upstream_timeout")
    await eventually(lambda: pool.upstream.last.cancelled)
