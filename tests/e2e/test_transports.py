"""TLS on either side, proxies, HTTP/1.0, and what a slow reader costs over each."""

import asyncio
import base64
import contextlib
import json
import signal
import socket
import ssl

import aiohttp
import psutil
import pytest

from tests.support.gateways import Gateway, Reply
from tests.support.pools import Pool, provider
from tests.support.processes import eventually
from tests.support.redis_topologies import certificate
from tests.support.scripts import edited_stream
from tests.support.upstream import ANSWER, DONE, OPENING, chunk

CHAT = "/v1/chat/completions"


async def pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


@contextlib.asynccontextmanager
async def front(port, pem=None, heads=None):
    """A way in to a mock upstream: TLS with `pem`, or a proxy that notes its requests in `heads`. Yields its port."""

    async def serve(reader, writer):
        there_reader, there_writer = await asyncio.open_connection("127.0.0.1", port)
        if heads is not None:
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if head.startswith(b"CONNECT") else there_writer.write(head)
        await asyncio.gather(pipe(reader, there_writer), pipe(there_reader, writer))

    context = None
    if pem:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(pem)
    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.fixture
def lone():
    pool = Pool("chat", provider(type="openai_compatible"))
    with pool.upstream:
        yield pool


def at(pool, url):
    pool.providers[0]["endpoints"][0]["url"] = url
    return pool.catalog()


@contextlib.asynccontextmanager
async def serving(directory, catalog, pem=None, env=None):
    gateway = Gateway(directory, catalog, flags=["--tls-cert", pem] if pem else [], env=env).start(wait=False)
    try:
        await asyncio.to_thread(gateway.wait_for, lambda: "is serving at" in gateway.stdout(), "its port")
        if pem:
            gateway.url = gateway.url.replace("http:", "https:")
        yield gateway
    finally:
        status = await asyncio.to_thread(gateway.stop)
    assert status == 0 and '"where"' not in gateway.logs(), gateway.logs()


async def test_failed_and_unfinished_handshakes_stop_neither_serving_nor_a_shutdown(tmp_path, lone):
    with contextlib.ExitStack() as stack:
        async with serving(tmp_path, lone.catalog(), certificate(tmp_path)) as gateway:
            for sent, stays in [(b"GET / HTTP/1.1\r\n\r\n", True), (b"", False), (b"\x16\x03", False), (b"\x16", True)]:
                wire = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
                wire.sendall(sent)
                if not stays:
                    wire.close()
            assert (await gateway.get("/healthz", ssl=False)).status == 200


@pytest.mark.parametrize("way", ["plain", "tls", "http/1.0"])
async def test_a_slow_reader_holds_the_upstream_back_and_loses_nothing(tmp_path, lone, way):
    most, sent, is_enough = 16_000, [0], False  # 256 MB; the kernel may hold 36 MB on each of three connections

    def flood(turn):
        yield OPENING
        for sent[0] in range(most):
            yield chunk({"content": f"{sent[0]:016}" * 1000})
            if is_enough:
                break
        yield chunk(finish="stop") + DONE

    async def has_stalled():
        before = sent[0]
        await asyncio.sleep(0.3)
        return sent[0] == before

    pem = certificate(tmp_path) if way == "tls" else None
    env = {"WARMGATE_UPSTREAM_CA_FILE": pem}
    async with (
        front(lone.upstream.port, pem) as port,
        serving(tmp_path, at(lone, f"{'https' if pem else 'http'}://127.0.0.1:{port}/v1"), pem, env) as gateway,
        aiohttp.ClientSession(version=aiohttp.HttpVersion10 if way == "http/1.0" else aiohttp.HttpVersion11) as http,
    ):
        options = {"json": lone.body(stream=True), "ssl": ssl.create_default_context(cafile=pem) if pem else True}
        memory = psutil.Process(gateway.pid).memory_info
        before = memory().rss
        lone.upstream.script(edited_stream(flood))
        async with http.post(gateway.url + CHAT, **options) as response:
            body = b""
            for _ in range(2):
                body += await response.content.readexactly(2 << 20)
                await eventually(has_stalled)
                assert sent[0] < most - 1
                assert memory().rss - before < 16 << 20
            is_enough = True
            body += await response.read()
        assert Reply(200, response.headers, body).text == "".join(f"{n:016}" * 1000 for n in range(sent[0] + 1))
        for _ in range(2):  # both connections are fit for another request
            async with http.post(gateway.url + CHAT, **options) as response:
                assert Reply(200, response.headers, await response.read()).text == ANSWER


async def test_a_renewed_certificate_is_served_a_bad_one_is_not_and_a_silent_client_does_not_hold_up_the_end(
    tmp_path, lone
):
    served, old, new = tmp_path / "served.pem", certificate(tmp_path / "old"), certificate(tmp_path / "new")
    served.write_bytes(old.read_bytes())

    async def is_trusted_by(pem):
        with contextlib.suppress(aiohttp.ClientConnectorCertificateError):
            return (await gateway.get("/readyz", ssl=ssl.create_default_context(cafile=pem))).status == 200

    async with serving(tmp_path, lone.catalog(), served) as gateway:
        assert await is_trusted_by(old) and not await is_trusted_by(new)
        served.write_text("half a file")
        await eventually(lambda: "The last good one stays" in gateway.stdout())
        assert await is_trusted_by(old)
        served.write_bytes(new.read_bytes())
        await eventually(lambda: is_trusted_by(new))
        trust = ssl.create_default_context(cafile=new)
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port, ssl=trust)
        body = json.dumps(lone.body()).encode()
        writer.write(b"POST /chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body))
        writer.write(body)
        await reader.readuntil(ANSWER.encode())
        writer.transport._ssl_protocol._transport.pause_reading()
        gateway.signal(signal.SIGTERM)
        assert await asyncio.to_thread(gateway.wait) == 0
        writer.transport.abort()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"WARMGATE_TLS_CERT": "warmgate.yaml"}, "must be a PEM chain"),
        ({"WARMGATE_TLS_KEY": "warmgate.yaml"}, "needs a certificate"),
        ({"WARMGATE_CORS_ORIGIN": "app.test"}, "WARMGATE_CORS_ORIGIN"),
    ],
)
def test_a_bad_setting_stops_the_start(tmp_path, lone, env, words):
    with contextlib.ExitStack() as stack:
        gateway = Gateway(tmp_path, lone.catalog(), env=env).start(wait=False)
        stack.callback(gateway.kill)
        assert gateway.wait() == 1
    assert words in gateway.stderr() and "Traceback" not in gateway.stderr()


@pytest.mark.parametrize("how", ["setting", "variables", "variables, not asked for"])
async def test_a_proxy_is_used_only_when_asked_for(tmp_path, lone, how):
    heads, pem = [], certificate(tmp_path)
    async with front(lone.upstream.port, pem) as secure, front(secure, heads=heads) as proxy:
        url = f"http://me:p%40ss@127.0.0.1:{proxy}"
        env = {
            "setting": {"WARMGATE_UPSTREAM_PROXY": url, "WARMGATE_UPSTREAM_CA_FILE": pem},
            "variables": {"HTTPS_PROXY": url, "WARMGATE_UPSTREAM_PROXY_FROM_ENV": 1, "WARMGATE_UPSTREAM_CA_FILE": pem},
        }.get(how, {"HTTPS_PROXY": url})
        async with serving(tmp_path, at(lone, f"https://127.0.0.1:{secure}/v1"), env=env) as gateway:
            reply = await gateway.post(CHAT, lone.body(stream=True))
    if how == "variables, not asked for":  # nor is this upstream's certificate trusted
        assert not heads and reply.code == (502, "upstream_error") and "TLS" in gateway.stdout()
        return
    assert reply.text == ANSWER and "proxy-authorization" not in lone.upstream.last.headers
    assert heads[0].startswith(b"CONNECT 127.0.0.1:%d" % secure) and base64.b64encode(b"me:p@ss") in heads[0]
    assert "p%40ss" not in gateway.logs()


async def test_a_proxy_gets_its_login_with_each_plain_request(tmp_path, lone):
    env = {"WARMGATE_UPSTREAM_PROXY": f"http://me:p%40ss@127.0.0.1:{lone.upstream.port}"}  # the mock is both
    async with serving(tmp_path, lone.catalog(), env=env) as gateway:
        assert (await gateway.post(CHAT, lone.body())).text == ANSWER
    assert lone.upstream.last.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
