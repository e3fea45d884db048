"""SIGTERM: nothing that a client has sent is lost."""

import asyncio
import json
import signal

import aiohttp
import pytest

from tests.support.gateways import Reply
from tests.support.pools import Pool
from tests.support.processes import eventually
from tests.support.scripts import Gate, hang, interrupted
from tests.support.upstream import ANSWER

CHAT = "/v1/chat/completions"


@pytest.fixture
def lone():
    pool = Pool("chat")
    with pool.upstream:
        yield pool


async def is_refusing(gateway):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    except ConnectionError:
        return True
    writer.close()
    return False


async def totals(gateways, pool, gone):
    return (await gateways(pool.catalog(), env=gone.env).admin("GET", "/admin/v1/usage")).json["totals"]


async def test_a_deploy_under_steady_traffic_cuts_nothing_and_loses_no_usage(gateways, lone):
    gateway = gateways(lone.catalog(), flags=["--drain-delay", "1"])
    lone.upstream.script(interrupted(2, gate := Gate()))
    closes = []

    async def keep_asking(http):
        while True:
            async with http.post(gateway.url + CHAT, json=lone.body(stream=True)) as response:
                assert Reply(response.status, response.headers, await response.read()).text == ANSWER
                closes.append(response.headers.get("connection") == "close")

    async with gateway.open("POST", CHAT, json=lone.body(stream=True)) as long, aiohttp.ClientSession() as http:
        clients = [asyncio.create_task(keep_asking(http)) for _ in range(4)]
        await eventually(lambda: len(closes) > 20)
        assert not any(closes)
        gateway.signal(signal.SIGTERM)
        await eventually(lambda: any(closes))
        assert (await gateway.get("/readyz")).code == (503, "not_ready")
        # These clients ignore the probe, and go on until they cannot connect.
        for ending in await asyncio.gather(*clients, return_exceptions=True):
            assert isinstance(ending, aiohttp.ClientOSError | aiohttp.ServerDisconnectedError), ending
        assert gateway.running
        gate.release()
        assert Reply(200, long.headers, await long.read()).text == ANSWER
    assert await asyncio.to_thread(gateway.wait) == 0
    assert len(lone.upstream.requests) == len(closes) + 1
    used = await totals(gateways, lone, gateway)
    assert (used["requests"], used["output_tokens"]) == (len(closes) + 1, lone.upstream.reported["output_tokens"])


async def test_a_request_that_is_half_sent_is_answered_and_an_idle_connection_is_closed(gateways, lone):
    gateway = gateways(lone.catalog())
    body = json.dumps(lone.body()).encode()
    request = b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (CHAT.encode(), len(body), body)
    idle, in_head, in_body = [await asyncio.open_connection("127.0.0.1", gateway.port) for _ in range(3)]
    for reader, writer in (idle, in_head, in_body):
        writer.write(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
        await reader.readuntil(b"}")
    in_head[1].write(request[:20])
    in_body[1].write(request[:-20])
    gateway.signal(signal.SIGTERM)
    assert await idle[0].read() == b""
    assert await is_refusing(gateway)
    for (reader, writer), rest in ((in_head, request[20:]), (in_body, request[-20:])):
        writer.write(rest)
        reply = await reader.read()
        assert reply.startswith(b"HTTP/1.1 200") and b"Connection: close" in reply and ANSWER.encode() in reply
    assert await asyncio.to_thread(gateway.wait) == 0
    for _, writer in (idle, in_head, in_body):
        writer.close()


@pytest.mark.parametrize("impatient", [False, True])
async def test_what_outlives_the_drain_ends_in_an_error_and_is_charged(gateways, lone, impatient):
    gateway = gateways(lone.catalog(), flags=["--drain-timeout", "5m" if impatient else "0.2"])
    lone.upstream.script(interrupted(2, hang), interrupted(2, hang), interrupted(2, hang), hang)
    async with (
        gateway.open("POST", CHAT, json=lone.body(stream=True)) as chat,
        gateway.open("POST", "/v1/messages", json=lone.body(stream=True, max_tokens=9)) as messages,
        gateway.open("POST", "/v1/responses", json={"model": "chat", "input": "Hi", "stream": True}) as responses,
    ):
        whole = asyncio.create_task(gateway.post(CHAT, lone.body()))
        await eventually(lambda: len(lone.upstream.requests) == 4)
        gateway.signal(signal.SIGTERM)
        if impatient:
            await eventually(lambda: is_refusing(gateway))
            gateway.signal(signal.SIGTERM)
        ends = [Reply(200, each.headers, await each.read()).events[-1] for each in (chat, messages, responses)]
    assert ends[0]["error"]["code"] == "not_ready"
    assert ends[1]["type"] == "error"
    assert ends[2]["type"] in ("error", "response.failed")
    assert (await whole).code == (503, "not_ready")
    assert await asyncio.to_thread(gateway.wait) == 0
    assert [line["code"] for line in gateway.request_log()] == ["not_ready"] * 4
    used = await totals(gateways, lone, gateway)
    assert used["requests"] == 4 and used["output_tokens"] >= 3
