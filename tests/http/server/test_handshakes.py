import asyncio
import contextlib
import socket
import ssl
import sys

import pytest
import uvloop
from aiohttp import web

from gateway.http.server.connections import ClientLimits, Connections
from gateway.http.server.listener import Listener
from tests.support.redis_topologies import certificate

CLIENTS = 50


def client_hello():
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a").do_handshake()
    return sent.read()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can wait for a client's hello")
def test_a_burst_of_tls_handshakes_is_spread_over_turns_of_the_loop(tmp_path):
    """As a batch job's come: all of its connections are open before it sends anything."""
    context, begun, in_each_turn = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), [], []
    context.load_cert_chain(certificate(tmp_path))
    context.sni_callback = lambda *_: begun.append(1)

    async def burst():
        listener = Listener(web.Application(), Connections(ClientLimits(header_timeout=120)), context)
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
            stack.push_async_callback(listener.close)
            await listener.start("127.0.0.1", 0)
            address = "127.0.0.1", int(listener.name.rpartition(":")[2])
            clients = [stack.enter_context(socket.create_connection(address)) for _ in range(CLIENTS)]
            for _ in range(4 * CLIENTS):
                await asyncio.sleep(0)
            for client in clients:
                client.sendall(client_hello())
            while (before := len(begun)) < CLIENTS:
                await asyncio.sleep(0)
                in_each_turn.append(len(begun) - before)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(burst())
    assert max(in_each_turn) < CLIENTS / 5
