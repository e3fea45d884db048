"""Slow clients, and too many of them."""

import asyncio
import contextlib
import json
import socket
import sys

import pytest

from tests.support.pools import Pool, prose, user
from tests.support.processes import eventually
from tests.support.scripts import Gate, edited_stream, interrupted, reply
from tests.support.upstream import OPENING, chunk

ENV = {
    "WARMGATE_HEADER_TIMEOUT": "0.5",
    "WARMGATE_BODY_TIMEOUT": "0.5",
    "WARMGATE_SEND_TIMEOUT": "1",
    "WARMGATE_IDLE_TIMEOUT": "2",
    "WARMGATE_MAX_REQUESTS": "4",
    "WARMGATE_MAX_INFLIGHT_BYTES": "1MiB",
}
PROBE = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"


def head(length):
    return b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % length


def request_of(body):
    return head(len(data := json.dumps(body).encode())) + data


@contextlib.asynccontextmanager
async def connection(gateway):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    with contextlib.closing(writer):
        yield reader, writer


async def trickle(reader, writer):
    """Send a byte at a time until the gateway has had enough, and return what it said."""
    answer = asyncio.create_task(reader.read(4096))
    while not (await asyncio.wait([answer], timeout=0.1))[0]:
        writer.write(b"a")
    return b"" if answer.exception() else answer.result()


async def dropped(gateway, reason):
    return (await gateway.metrics()).sum("warmgate_clients_dropped_total", reason=reason)


async def test_headers_that_trickle_or_never_come_are_dropped_but_an_idle_connection_lasts_longer(pool):
    gateway = pool.gateway
    async with connection(gateway) as silent, connection(gateway) as slow, connection(gateway) as idle:
        for reader, writer in (slow, idle):
            writer.write(PROBE)
            await reader.readuntil(b"}")
        slow[1].write(b"GET /healthz HTTP/1.1\r\nx-slow: ")
        assert await trickle(*slow) == await silent[0].read() == await idle[0].read() == b""
    assert await dropped(gateway, "header") == 2


async def test_a_body_that_trickles_gets_408_and_a_slow_steady_one_is_served(pool):
    async with connection(pool.gateway) as (reader, writer):
        writer.write(head(100_000))
        answer = await trickle(reader, writer)
        assert answer.startswith(b"HTTP/1.1 408") and b"Connection: close" in answer
    async with connection(pool.gateway) as (reader, writer):
        request = request_of(pool.body([user(prose(600_000))]))
        for start in range(0, len(request), 20_000):
            writer.write(request[start : start + 20_000])
            await asyncio.sleep(0.04)
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is the kernel's")
@pytest.mark.parametrize("streamed", [True, False])
async def test_a_reader_that_stalls_is_dropped(pool, streamed):
    text = "x" * (8 << 20)
    whole = {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}
    pieces = [OPENING, *[chunk({"content": text[:65536]})] * 1000]
    pool.upstream.script(edited_stream(lambda _: pieces) if streamed else reply(whole))
    before = await dropped(pool.gateway, "send")

    async def is_dropped():
        return await dropped(pool.gateway, "send") == before + 1

    with socket.create_connection(("127.0.0.1", pool.gateway.port)) as stalled:
        stalled.sendall(request_of(pool.body(stream=streamed)))
        await eventually(is_dropped)


async def test_a_full_worker_sheds_requests_but_not_probes_or_admin_calls(pool):
    async with pool.busy(4):
        refused = await pool.chat()
        assert refused.code == (503, "overloaded") and refused.headers["retry-after"] == "1"
        assert (await pool.gateway.post("/v1/messages", pool.body(max_tokens=9))).json["type"] == "error"
        assert (await pool.gateway.get("/readyz")).status == 200
        assert await pool.load() == [4]
    assert (await pool.chat()).status == 200
    assert (await pool.gateway.metrics()).sum("warmgate_shed_total", reason="requests") == 2


async def test_large_bodies_are_limited_together_until_their_first_output(pool):
    large = [user(prose(700_000))]
    async with pool.busy(1, characters=700_000):
        assert (await pool.chat(large)).code == (503, "overloaded")
        assert (await pool.chat()).status == 200
    pool.upstream.script(interrupted(2, gate := Gate()))
    async with pool.open(large) as streaming:
        assert (await pool.chat([user(prose(1_500_000))])).status == 200
        gate.release()
        await streaming.read()
    assert (await pool.gateway.metrics()).sum("warmgate_inflight_bytes") == 0


async def test_connections_beyond_the_limit_are_told_to_retry(gateways):
    pool = Pool("chat")
    with pool.upstream:
        pool.replicas = [gateway := gateways(pool.catalog(), env={"WARMGATE_MAX_CONNECTIONS": "3"})]
        async with contextlib.AsyncExitStack() as stack:
            held = [await stack.enter_async_context(connection(gateway)) for _ in range(3)]
            refused = await pool.chat()
            assert refused.code == (503, "overloaded") and refused.headers["connection"] == "close"
            assert (await gateway.get("/readyz")).status == 200
            held[0][1].write(request_of(pool.body()))
            assert await held[0][0].readline() == b"HTTP/1.1 200 OK\r\n"
            surplus = [await stack.enter_async_context(connection(gateway)) for _ in range(140)]
            assert await surplus[-1][0].read() == b""

        async def is_served():
            with contextlib.suppress(Exception):
                return (await pool.chat()).status == 200

        await eventually(is_served)
