"""Responses over WebSocket, on a gateway that has no secret key and so stores nothing."""

import asyncio
import json
import signal
from socket import create_connection

import aiohttp
import pytest

from tests.support import scripts
from tests.support.formats.kinds import FormatPool, each_kind, speaks
from tests.support.formats.open_responses import conforms, event_conforms
from tests.support.formats.sockets import connect
from tests.support.formats.surfaces import ask
from tests.support.pools import prose, user
from tests.support.processes import eventually
from tests.support.upstream import ANSWER, chunk

MAX_BODY = 200_000
ENV = {"WARMGATE_MAX_BODY_BYTES": MAX_BODY}
TENANTS = [
    {"name": "one", "keys": ["dummy-one"]},
    {"name": "limited", "keys": ["dummy-limited"], "limits": {"rpm": 1}},
]
chat_only = pytest.mark.pool(speaks("vllm"))


@each_kind(["vllm", "messages", "responses"], endpoints=2)
async def test_a_socket_continues_its_last_response_as_if_the_whole_history_were_posted(pool, kind):
    history = [user(prose(5000))]
    async with connect(pool.gateway, pool.model) as socket:
        first = await socket.turn(input=history)
        second = await socket.turn(input=[user("And?")], previous_response_id=first["id"])
        assert (await pool.gateway.metrics()).sum("warmgate_websocket_memory_bytes") > 5000
    assert second["previous_response_id"] == first["id"]
    (upstream,) = [one for one in pool.upstreams if one.requests]
    sent = upstream.last.body
    await ask(pool, "responses", input=[*history, *first["output"], user("And?")], store=False, stream=True)
    assert upstream.last.body == sent
    assert (await pool.gateway.metrics()).sum("warmgate_websocket_memory_bytes") == 0


@pytest.mark.pool(speaks("responses"))
async def test_a_chain_may_begin_with_what_the_upstream_stored(pool):
    async with connect(pool.gateway, pool.model) as socket:
        stored = await socket.turn(input="One.", store=True)
        second = await socket.turn(input="Two.", previous_response_id=stored["id"])
        await socket.turn(input="Three.", previous_response_id=second["id"])
    assert pool.upstream.last.body["previous_response_id"] == stored["id"]
    assert [item["role"] for item in pool.upstream.last.body["input"]] == ["user", "assistant", "user"]


@chat_only
async def test_a_warm_up_calls_no_upstream_and_is_remembered_by_its_socket_alone(pool):
    async with connect(pool.gateway, pool.model) as socket, connect(pool.gateway, pool.model) as other:
        await socket.send(input="Early.", generate=False)
        created, completed = map(event_conforms, await socket.events())
        assert (created["type"], completed["response"]["output"], pool.counts()) == ("response.created", [], [0])
        await other.send(input="Late.", previous_response_id=(id := completed["response"]["id"]))
        assert await other.refusal() == (400, "previous_response_not_found")
        await socket.turn(input="Late.", previous_response_id=id)
    assert pool.upstream.last.prompt.texts == ["Early.\n\nLate."]


@chat_only
async def test_a_lane_keeps_its_order_and_holds_up_no_other(pool):
    async with connect(pool.gateway, pool.model) as socket:
        root = await socket.turn(input="Root.", stream_id="a")
        pool.upstream.script(gate := scripts.Gate())
        await socket.send(input="Slow.", stream_id="a")
        await socket.send(input="Behind.", stream_id="a")
        await eventually(lambda: gate.arrived, "the slow turn")
        await socket.send(input="Fork.", stream_id="b", previous_response_id=root["id"])
        assert {event["stream_id"] for event in await socket.events()} == {"b"}
        gate.release()
        assert {event["stream_id"] for event in await socket.events() + await socket.events()} == {"a"}
    sent = [seen.prompt.texts for seen in pool.upstream.requests[1:]]
    assert sent == [["Slow."], ["Root.", ANSWER, "Fork."], ["Behind."]]


@chat_only
async def test_a_bad_frame_gets_an_error_and_the_socket_goes_on(pool):
    frames = [b"", b"[]", b"{", b"\xff", b"{}", b'{"type":"response.steer"}', b'{"x":' + b"[" * 50_000]
    frames.append(b'{"type":"response.create","model":"a","model":"b"}')
    bodies = [
        ({"stream_id": 1}, (400, "bad_request")),
        ({"stream_id": "x" * 300}, (400, "bad_request")),
        ({"generate": "no"}, (400, "bad_request")),
        ({"background": True}, (400, "bad_request")),
        ({"input": [1]}, (400, "bad_request")),
        ({"model": "unknown"}, (404, "model_not_found")),
        ({"input": "x" * MAX_BODY}, (413, "body_too_large")),
    ]
    async with connect(pool.gateway, pool.model) as socket:
        for frame in frames:
            await socket.wire.send_frame(frame, aiohttp.WSMsgType.TEXT)
            (event,) = await socket.events()
            assert conforms(event, "WebSocketErrorEvent")["status"] == 400, frame
        for fields, expected in bodies:
            await socket.send(**{"input": "Hello"} | fields)
            assert await socket.refusal() == expected
        first = await socket.turn(input="x" * (MAX_BODY // 2))
        await socket.send(input="x" * (MAX_BODY // 2), previous_response_id=first["id"])
        assert await socket.refusal() == (413, "body_too_large")
    assert pool.counts() == [1]


@chat_only
async def test_a_turn_that_fails_ends_in_one_event(pool):
    async with connect(pool.gateway, pool.model) as socket:
        pool.upstream.script(scripts.fail(400, "No such setting."), scripts.truncated(2))
        await socket.send(input="Hello")
        (refused,) = await socket.events()
        assert "No such setting." in conforms(refused, "WebSocketErrorEvent")["error"]["message"]
        await socket.send(input="Hello")
        assert event_conforms((await socket.events())[-1])["type"] == "response.failed"
        await socket.turn(input="Hello", generate=False)


@chat_only
async def test_each_turn_is_limited_and_logged_as_a_request(pool):
    async with connect(pool.gateway, pool.model, "dummy-limited") as socket:
        response = await socket.turn(input="Hello")
        await socket.send(input="Again")
        (event,) = await socket.events()
    assert (event["status"], event["error"]["code"]) == (429, "rate_limited")
    assert int(event["error"]["headers"]["retry-after"]) > 0

    def lines():
        return [line for line in pool.gateway.request_log() if line["tenant"] == "limited"]

    await eventually(lambda: len(lines()) == 2, "both log lines")
    assert [line["status"] for line in lines()] == [200, 429]
    assert lines()[0]["output_tokens"] == response["usage"]["output_tokens"]


@chat_only
async def test_turns_are_capped_and_a_client_that_leaves_frees_them_all(pool):
    pool.upstream.script(gate := scripts.Gate())
    async with connect(pool.gateway, pool.model) as socket:
        for _ in range(65):
            await socket.send(input="Hello")
        assert await socket.refusal() == (429, "rate_limited")
        await eventually(lambda: gate.arrived, "the first turn")
    await eventually(lambda: pool.upstream.last.cancelled, "its cancellation")
    pool.gateway.wait_idle()
    assert pool.counts() == [1]


@chat_only
async def test_a_frame_of_the_longest_length_leaves_the_socket_open(pool):
    async with connect(pool.gateway, pool.model) as socket:
        await socket.wire.send_str('{"type": "response.create"}'.ljust(2 * MAX_BODY))
        assert await socket.refusal() == (413, "body_too_large")
        await socket.turn(input="Hello")


@chat_only
@pytest.mark.parametrize("cuts", [[], [0], [7, 90_001], range(1000, 150_000, 1000)], ids=lambda cuts: str(len(cuts)))
async def test_a_long_message_arrives_whole_however_it_is_fragmented(pool, cuts):
    text, mask = prose(150_000), b"\x01\x35\xc7\x80"
    event = json.dumps({"type": "response.create", "model": pool.model, "store": False, "input": text}).encode()
    parts = [event[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    def frame(index, part):
        first_byte = (0x80 if index == len(cuts) else 0) | (index == 0)
        masked = bytes(byte ^ mask[place % 4] for place, byte in enumerate(part))
        return bytes([first_byte, 0xFF]) + len(part).to_bytes(8) + mask + masked

    ping = b"\x89\x80" + mask
    async with connect(pool.gateway, pool.model) as socket:
        for _ in range(2):
            socket.wire._writer.transport.write(ping.join(frame(*one) for one in enumerate(parts)))
            assert (await socket.events())[-1]["type"] == "response.completed"
            assert pool.upstream.last.prompt.texts == [text]


@chat_only
async def test_a_client_that_sends_all_of_a_longer_frame_before_it_reads_is_told_why_it_was_closed(pool):
    length = 32 << 20  # more than the kernel's buffers hold
    handshake = (
        "GET /v1/responses HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
        f"sec-websocket-version: 13\r\nsec-websocket-key: {'A' * 22}==\r\nauthorization: Bearer dummy-one\r\n\r\n"
    )

    def send_then_read():
        with create_connection(("127.0.0.1", pool.gateway.port), timeout=30) as wire, wire.makefile("rb") as reader:
            wire.sendall(handshake.encode())
            assert b" 101 " in next(iter(reader))
            wire.sendall(b"\x81\xff" + length.to_bytes(8) + bytes(4 + length))
            return reader.read()

    assert (await asyncio.to_thread(send_then_read)).endswith(
        (1009).to_bytes(2) + b"This request is too large for a WebSocket. Send it over HTTP."
    )


@chat_only
async def test_a_handshake_needs_a_key(pool):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        async with connect(pool.gateway, pool.model, "dummy-wrong"):
            pass
    assert (await pool.gateway.get("/v1/responses")).code == (404, "not_found")


@pytest.fixture
def own_pool():
    pool = FormatPool("own", speaks("vllm"))
    with pool.upstream:
        yield pool


async def test_a_keyless_gateway_refuses_other_sites_and_closes_idle_or_stalled_sockets(own_pool, gateways):
    catalog = own_pool.catalog()
    catalog["providers"][0]["timeouts"] = {"idle": 1}
    gateway = gateways(catalog, env={"WARMGATE_IDLE_TIMEOUT": 1})
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        async with connect(gateway, own_pool.model, origin="https://elsewhere.example"):
            pass

    written = []

    def endless(turn):
        while len(written) < 400:
            written.append(1)
            yield chunk({"content": "x" * 65_536})

    own_pool.upstream.script(scripts.edited_stream(endless))
    async with connect(gateway, own_pool.model) as idle, connect(gateway, own_pool.model) as stalled:
        await stalled.send(input="Hello")
        assert await idle.close_code() == aiohttp.WSCloseCode.GOING_AWAY
        (line,) = await eventually(lambda: [one for one in gateway.request_log() if one["status"] != 403], "its end")
    assert (line["status"], len(written) < 400) == (499, True)
    gateway.wait_idle()


async def test_a_revoked_key_and_a_drain_close_sockets_once_their_turns_end(own_pool, gateways):
    def catalog(*keys):
        return own_pool.catalog() | {"tenants": [{"name": "one", "keys": list(keys)}]}

    gateway, model = gateways(catalog("dummy-kept", "dummy-revoked"), key="dummy-kept"), own_pool.model
    async with connect(gateway, model, "dummy-revoked") as socket:
        gateway.write_catalog(catalog("dummy-kept"))
        gateway.signal(signal.SIGHUP)
        assert await socket.refusal() == (401, "invalid_api_key")
        assert await socket.close_code() == aiohttp.WSCloseCode.POLICY_VIOLATION

    own_pool.upstream.script(finishing := scripts.Gate(), cut := scripts.Gate())
    async with connect(gateway, model) as idle, connect(gateway, model) as busy, connect(gateway, model) as slow:
        for socket, gate in ((busy, finishing), (slow, cut)):
            await socket.send(input="Hello")
            await eventually(lambda gate=gate: gate.arrived, "the turn")
        gateway.signal(signal.SIGTERM)
        assert await idle.close_code() == aiohttp.WSCloseCode.SERVICE_RESTART
        finishing.release()
        assert (await busy.events())[-1]["type"] == "response.completed"
        assert await busy.close_code() == aiohttp.WSCloseCode.SERVICE_RESTART
        gateway.signal(signal.SIGTERM)
        assert await slow.refusal() == (503, "not_ready")
    assert await asyncio.to_thread(gateway.wait, 30) == 0
    assert "Traceback" not in gateway.logs()
