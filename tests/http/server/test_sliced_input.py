import asyncio
import contextlib
import random
from types import SimpleNamespace

import pytest
from aiohttp import web
from xxhash import xxh3_64_hexdigest as digest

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
