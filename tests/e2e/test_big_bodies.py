"""A large body is worked on beside the event loop, so other requests' streams go on meanwhile."""

import asyncio
import json

import pytest

from tests.support.pools import prose, provider
from tests.support.processes import eventually
from tests.support.scripts import Gate, reply
from tests.support.upstream import OPENING, chunk


@pytest.mark.pool(provider(type="openai_compatible"))
async def test_a_stream_flows_while_a_large_body_is_parsed_and_converted(pool):
    """Each event waits for the client to have had the last, so events count turns of the gateway's loop."""
    turns = [{"role": role, "content": [{"type": "text", "text": prose(200)}]} for role in ("user", "assistant")]
    body = json.dumps(pool.body([*turns * 20_000, turns[0]], max_tokens=9)).encode()
    head = b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
    gates = [Gate() for _ in range(8)]

    async def in_step(turn):
        response = await turn.begin({})
        await response.write(OPENING)
        for gate in gates:
            await response.write(chunk({"content": "tick"}))
            await gate.wait()
        return response

    async def has_all_come():
        return (await pool.gateway.metrics()).sum("warmgate_inflight_bytes") == len(body) - 1

    answer = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}]}
    pool.upstream.script(in_step, held := Gate(reply(answer)))
    async with pool.open() as neighbour:
        reader, writer = await asyncio.open_connection("127.0.0.1", pool.gateway.port)
        writer.write(head + body[:-1])
        await eventually(has_all_come)
        writer.write(body[-1:])
        for gate in gates[:-1]:
            await neighbour.content.readuntil(b"tick")
            gate.release()
        # The large request has not even been booked yet.
        assert (await pool.gateway.metrics()).sum("warmgate_bookings") == 1
        held.release()
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
        writer.close()
    assert len(pool.upstream.last.body["messages"]) == 40_001


async def test_a_client_that_asks_before_it_sends_its_body_is_told_to_go_on(pool):
    body = json.dumps(pool.body([{"role": "user", "content": "Hello"}])).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", pool.gateway.port)
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n")
    writer.write(b"content-length: %d\r\n\r\n" % len(body))
    assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100 ")
    writer.write(body)
    assert (await reader.readline()).startswith(b"HTTP/1.1 200 ")
    writer.close()
