"""While one tenant sends the costliest traffic that we know of, another's requests are served, and hardly wait.

A wait is measured as the CPU that the gateway uses, on all threads, between sending a request and having its reply.
"""

import asyncio
import collections
import sys
import time

import psutil
import pytest

from tests.faults.noise import KINDS, MIXED, conversation
from tests.faults.rig import LONG, client
from tests.support.gateways import Gateway, Metrics
from tests.support.processes import Process, eventually, free_port
from tests.support.redis_topologies import certificate

MOST_CPU = 0.25
SECONDS = 10 if LONG else 1.5
BRIEF_KINDS = (  # one for each defence, since all of them take minutes
    *("tiny requests", "975 KB of short turns", "the same, over its rpm", "the same, out of budget", "60 MB of text"),
    *("30 MB of empty objects", "a form of 60 MB", "listing many items", "unfinished uploads", "chunks of one byte"),
    *("listing models", "a revoked key", "streams of partial images", "refusals that quote the request"),
)
TLS_KINDS = ("a new connection for each request", "volleys on many connections", "60 MB of text", "many streams")
ENV = {"WARMGATE_SECRET_KEY": "a dummy key, so that responses are stored"}
ENV |= {"WARMGATE_MAX_LOOP_LAG": 1} if LONG else {}  # the default, for which the machine must be idle
QUIET_BODIES = {"small": conversation(), "1.5 MB": conversation(text=b"Some words, and more. " * 68_000)}


def run(module, directory, *arguments):
    return Process([sys.executable, "-u", "-m", f"tests.faults.{module}", *arguments], directory).start()


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """Each tenant has an upstream of its own, since it is the gateway that is on trial."""
    ports = {"quiet": free_port(), "noisy": free_port()}
    sinks = [run("noisy_upstream", tmp_path_factory.mktemp("sink"), port) for port in ports.values()]

    def provider(name, type, port):
        endpoint = {"name": "e", "url": f"http://127.0.0.1:{port}/{name}/v1", "api_key": "dummy"}
        return {"name": name, "type": type, "endpoints": [endpoint]}

    gathering = ("together-6", "together-200")
    types = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}
    price = {"input": 1, "output": 1}
    noisy_keys = ["noisy", {"key": "rich", "budget": {"usd": 1_000_000}}]
    noisy_keys += [{"key": "limited", "limits": {"rpm": 1}}, {"key": "broke", "budget": {"usd": 0.000001}}]
    asks_a_service = {"type": "http", "params": {"url": f"http://127.0.0.1:{ports['noisy']}/"}, "fail_open": True}
    catalog = {
        "providers": [
            *(provider(name, "openai_compatible", port) for name, port in ports.items()),
            *(provider(name, "openai_compatible", ports["noisy"]) for name in gathering),
            *(provider(name, type, ports["noisy"]) for name, type in types.items()),
        ],
        "models": [
            {"name": "chat", "targets": [{"provider": name} for name in ports], "price": price},
            *({"name": name, "targets": [{"provider": name}], "price": price} for name in (*types, *gathering)),
            *({"name": f"m{number}", "targets": [{"provider": "noisy"}], "price": price} for number in range(1000)),
            {"name": "watched", "price": price, "targets": [{"provider": "noisy"}], "guards": [asks_a_service]},
            {"name": "cached", "price": price, "targets": [{"provider": "noisy"}], "response_cache": {}},
            {
                "name": "guarded",
                "price": price,
                "targets": [{"provider": "noisy"}],
                "guards": [{"type": "secrets", "params": {"action": "redact"}}],
            },
        ],
        "tenants": [
            {"name": "quiet", "keys": ["quiet"], "providers": ["quiet"], "limits": {"rpm": 100_000}},
            {"name": "noisy", "keys": noisy_keys, "providers": ["noisy", *types, *gathering]},
        ],
    }
    try:
        for sink in sinks:
            sink.wait_for(lambda sink=sink: "Running on" in sink.stdout(), "the upstream to listen")
        yield catalog
    finally:
        for sink in sinks:
            sink.kill()


@pytest.fixture(scope="module")
def gateway(catalog, module_gateways):
    return module_gateways(catalog, env=ENV)


@pytest.fixture(scope="module")
def tls_gateway(catalog, tmp_path_factory, redis_url):
    directory, env = tmp_path_factory.mktemp("tls"), ENV | {"WARMGATE_REDIS_URL": redis_url}
    gateway = Gateway(directory, catalog, flags=["--tls-cert", certificate(directory)], env=env).start(wait=False)
    try:
        gateway.wait_for(lambda: "is serving at" in gateway.stdout(), "its port")
        gateway.url = f"https://127.0.0.1:{gateway.port}"
        yield gateway
    finally:
        gateway.kill()
    assert "Traceback" not in gateway.logs()


@pytest.mark.parametrize("kind", [*KINDS, "several at once"] if LONG else BRIEF_KINDS)
async def test_a_quiet_tenant_is_served_beside_a_noisy_one(gateway, kind, tmp_path):
    await serve_beside(gateway, kind, tmp_path)


@pytest.mark.skipif(not LONG, reason="only its waits differ from those over plain HTTP")
@pytest.mark.parametrize("kind", TLS_KINDS)
async def test_the_same_over_tls(tls_gateway, kind, tmp_path):
    await serve_beside(tls_gateway, kind, tmp_path)


async def serve_beside(gateway, kind, directory):
    process, waits = psutil.Process(gateway.pid), collections.defaultdict(list)
    kinds = [kind] if kind in KINDS else MIXED
    expected = set().union(*(KINDS[one].statuses for one in kinds))

    def statuses():
        return collections.Counter(map(int, noise.stdout().split("\n")[1:-1]))

    def has_had_its_effect():
        """A large body takes seconds, and the measurement must cover all of its steps."""
        if kind in KINDS and KINDS[kind].in_step:
            return statuses().total() > KINDS[kind].connections
        return statuses().keys() - {503} if expected else statuses()

    async with client() as session:

        async def ask(name):
            before = sum(process.cpu_times()[:2])
            url, body = f"{gateway.url}/v1/messages", QUIET_BODIES[name]
            async with session.post(url, data=body, headers={"x-api-key": "quiet"}, ssl=False) as reply:
                assert reply.status == 200, await reply.text()
                await reply.read()
            waits[name].append(sum(process.cpu_times()[:2]) - before)

        await ask("small")  # it stays connected: until a request is read, no connection is known to be a tenant's
        noise = run("noise", directory, gateway.url, *kinds)
        try:
            await eventually(noise.stdout, "the noise to begin")
            ends = time.monotonic() + SECONDS * len(kinds)
            while time.monotonic() < ends or not has_had_its_effect():
                assert noise.running, noise.stderr()
                for name in QUIET_BODIES:
                    await ask(name)
                    await asyncio.sleep(0.01)
        finally:
            noise.kill()

    async def has_let_go():
        return (
            Metrics((await gateway.admin("GET", "/metrics", ssl=False)).body.decode()).sum("warmgate_inflight_bytes")
            == 0
        )

    await eventually(has_let_go)
    longest = {name: round(max(seconds), 2) for name, seconds in waits.items()}
    print(f"{kind}, at {gateway.url}: {dict(statuses())}; longest of {len(waits['small'])} waits: {longest}")
    assert statuses().keys() - {503} <= expected
    assert max(longest.values()) <= MOST_CPU or not LONG  # on a shared machine, the client itself may be kept waiting
