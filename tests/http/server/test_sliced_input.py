import asyncio
import contextlib
import gc
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from aiohttp import web
from xxhash import xxh3_64_hexdigest as digest

from gateway.engine.fair_share import FairShares
from gateway.errors import GatewayError
from gateway.http.server.body import read_body
from gateway.http.server.connections import ClientLimits, Connection, Connections
from tests.faults.noise import in_chunks
from tests.support.processes import eventually

CHUNKED = b"POST / HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
BODY = random.Random(1).randbytes(100_000)


@pytest.fixture
async def wire():
    async def answer(request):
        await wire.may_read.wait()
        try:
            return web.Response(text=f"<{digest(await read_body(request, 1 << 20))}>")
        except GatewayError as error:
            return web.Response(text=f"<{error.status}>")

    async def next_answer():
        async with asyncio.timeout(30):
            await reader.readuntil(b"<")
            return (await reader.readuntil(b">"))[:-1].decode()

    server, group, loop = web.Server(answer), Connections(ClientLimits()), asyncio.get_running_loop()
    async with await loop.create_server(lambda: Connection(server, group), "127.0.0.1", 0) as listener:
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        (connection,) = await eventually(lambda: group.open)
        wire = SimpleNamespace(send=writer.write, answer=next_answer, connection=connection, may_read=asyncio.Event())
        with contextlib.closing(writer):
            yield wire
        await server.shutdown()


@pytest.mark.parametrize("size", [1, 7, 300])
async def test_bodies_in_small_chunks_arrive_whole_and_in_order(wire, size):
    bodies = [BODY, BODY[:900], b"\r\n" * 9000, *[BODY[:50]] * 80]  # more than aiohttp queues
    wire.may_read.set()
    wire.send(b"".join(CHUNKED + in_chunks(body, size) for body in bodies))
    assert [await wire.answer() for _ in bodies] == list(map(digest, bodies))


async def test_one_read_is_not_parsed_at_once(wire):
    wire.connection.data_received(CHUNKED + in_chunks(BODY[:9000], 1))
    assert wire.connection.received < 2000
    wire.may_read.set()
    assert await wire.answer() == digest(BODY[:9000])


async def test_nothing_more_is_read_until_the_handler_has_room(wire):
    wire.send(CHUNKED + in_chunks(BODY * 3, 1))
    await eventually(lambda: wire.connection.is_full)
    assert wire.connection.received < len(BODY) * 3 and not wire.connection.transport.is_reading()
    wire.may_read.set()
    assert await wire.answer() == digest(BODY * 3)


async def test_a_malformed_chunk_in_a_late_slice_is_refused(wire):
    wire.may_read.set()
    wire.send(CHUNKED + b"1\r\na\r\n" * 9000 + b"x\r\n")
    assert await wire.answer() == "400"


def post(tenant, body=b"a"):
    return b"POST /%b HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (tenant, len(body), body)


@pytest.fixture
async def crowd():
    """200 connections, whose events a test can make in one turn of the loop. A request's path names its tenant."""

    async def answer(request):
        tenant = request.path[1:]
        crowd.begun.append(tenant)
        try:
            body = await read_body(request, 1 << 20, shares.idle(tenant, is_alone=False))
            await crowd.may_answer.wait()
        finally:
            crowd.ended.append(tenant)
        return web.Response(text=f"<{digest(body)}>")

    shares, group = FairShares(1000, 1 << 30, Counter()), Connections(ClientLimits())
    group.senders.tenants_share = lambda data: shares.idle(data.split()[1][1:].decode(), is_alone=False)
    server, loop = web.Server(answer, handler_cancellation=True), asyncio.get_running_loop()
    crowd = SimpleNamespace(begun=[], ended=[], connections=[], clients=[], may_answer=asyncio.Event(), group=group)
    async with await loop.create_server(
        lambda: crowd.connections.append(Connection(server, group)) or crowd.connections[-1], "127.0.0.1", 0
    ) as listener:
        for _ in range(200):
            crowd.clients.append(await asyncio.open_connection(*listener.sockets[0].getsockname()))
        await eventually(lambda: sum(one.awaits_request for one in crowd.connections) == 200)
        yield crowd
        for _, writer in crowd.clients:
            writer.close()
        await eventually(lambda: not server.connections)


async def test_a_volley_of_requests_waits_behind_its_own_tenants_and_all_are_answered(crowd):
    crowd.may_answer.set()
    bodies = [BODY[: 1 + 37 * number] for number in range(200)]
    for connection, body in zip(crowd.connections, bodies, strict=True):
        data = post(b"quiet" if connection is crowd.connections[-1] else b"noisy", body)
        connection.data_received(data[:99])
        connection.data_received(data[99:])
    async with asyncio.timeout(30):
        answers = [(await reader.readuntil(b">")).partition(b"<")[2][:-1].decode() for reader, _ in crowd.clients]
    assert answers == list(map(digest, bodies))
    assert crowd.begun.index("quiet") < 100
    reader, writer = crowd.clients[150]
    writer.write(post(b"noisy"))  # and each connection is being read again
    async with asyncio.timeout(30):
        assert digest(b"a").encode() in await reader.readuntil(b">")


async def test_a_request_does_not_wait_behind_the_tenant_that_last_used_its_connection(crowd):
    """As a proxy's does, when it comes before the last one's handler has quite ended."""
    *others, shared = crowd.connections
    shared.data_received(post(b"noisy"))
    await eventually(lambda: crowd.begun)
    for connection in others:
        connection.data_received(post(b"noisy"))
    shared.data_received(post(b"quiet"))
    crowd.may_answer.set()
    await eventually(lambda: len(crowd.ended) == 201)
    assert crowd.begun.index("quiet") < 100


@pytest.mark.parametrize("path", ["readyz", "admin/v1/load"])
async def test_an_operator_does_not_wait_behind_callers_with_no_valid_key(crowd, path):
    crowd.group.senders.tenants_share = lambda data: None
    crowd.may_answer.set()
    for connection in crowd.connections:
        connection.data_received(post(path.encode() if connection is crowd.connections[-1] else b"v1/responses"))
    await eventually(lambda: len(crowd.ended) == 200)
    assert crowd.begun.index(path) < 100


@pytest.mark.parametrize("sent_before", [0, len(post(b"noisy")) - 1], ids=["head", "body"])
async def test_input_that_waits_in_a_crowd_is_not_timed_out(crowd, sent_before):
    crowd.may_answer.set()
    for connection in crowd.connections:
        connection.data_received(post(b"noisy")[:sent_before])
    await eventually(lambda: not sent_before or len(crowd.begun) == 200)
    for connection in crowd.connections:
        connection.data_received(post(b"noisy")[sent_before:])
    for now in (0, 999):
        for connection in crowd.connections:
            connection.sweep(now)
    assert crowd.group.dropped.total() == 0
    await eventually(lambda: len(crowd.ended) == 200)


@pytest.mark.parametrize("how", ["closed", "reset"])
async def test_hang_ups_in_a_crowd_cancel_their_requests_in_turn(crowd, how):
    for _, writer in crowd.clients:
        writer.write(post(b"quiet" if writer is crowd.clients[-1][1] else b"noisy"))
    await eventually(lambda: len(crowd.begun) == 200)
    for connection in crowd.connections:
        if how == "reset":
            connection.abort()
        elif not connection.eof_received():
            connection.transport.close()  # as the event loop does
    await eventually(lambda: len(crowd.ended) == 200 and not crowd.group.open)
    assert crowd.ended.index("quiet") < 100


async def test_a_request_that_waits_in_a_crowd_is_dropped_if_its_client_leaves(crowd):
    for connection in crowd.connections:
        connection.data_received(post(b"noisy"))
    for connection in crowd.connections:
        connection.abort()
    await eventually(lambda: not crowd.group.open and len(crowd.ended) == len(crowd.begun))
    assert len(crowd.begun) < 100


async def test_a_drain_does_not_take_a_connection_with_a_waiting_request_for_idle(crowd):
    crowd.group.closing = True
    crowd.may_answer.set()
    for connection in crowd.connections:
        connection.data_received(post(b"noisy"))
    for now in (0, 2):
        for connection in crowd.connections:
            connection.sweep(now)
    await eventually(lambda: len(crowd.ended) == 200)


async def test_a_lost_connection_makes_no_cycle_with_a_pipelined_request(crowd):
    connection = crowd.connections[0]
    connection.data_received(post(b"noisy") * 2)
    await eventually(lambda: crowd.begun)
    body = connection.newest_body
    connection.abort()
    await eventually(lambda: crowd.ended)
    assert not [holder for holder in gc.get_referrers(body) if holder is connection or type(holder) is tuple]
