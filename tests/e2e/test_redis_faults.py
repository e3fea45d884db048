"""Fail-closed tenants, and the private server. tests/faults has the faults that need steady traffic."""

import asyncio
import contextlib
import os
import signal

import psutil
import pytest

from tests.support.admin import chat, done, file_with
from tests.support.gateways import USUAL_TIMEOUT
from tests.support.pools import UPSTREAM_KEY, prose
from tests.support.processes import eventually

TENANTS = [
    {"name": "open", "keys": ["dummy-open"], "limits": {"rpm": 1000}},
    {"name": "closed", "keys": ["dummy-closed"], "limits": {"concurrency": 10}, "fail_closed": True},
    {"name": "unlimited", "keys": ["dummy-unlimited"], "fail_closed": True},
]
EMBEDDED = {"WARMGATE_REDIS_URL": None}


@pytest.mark.parametrize("mode", ["cache_affinity", "load_balance"])
async def test_a_fail_closed_tenant_is_refused_only_while_redis_is_away(own_redis, gateways, upstreams, mode):
    upstream = upstreams("vllm", keys=[UPSTREAM_KEY])
    catalog = file_with(upstream, tenants=TENANTS)
    catalog["models"][0]["mode"] = mode
    gateway = gateways(catalog, env=USUAL_TIMEOUT | {"WARMGATE_REDIS_URL": own_redis.url})

    async def all_served(key):
        text = prose()
        return {
            reply.status for reply in await asyncio.gather(*(chat(gateway, key, text=text) for _ in range(10)))
        } == {200}

    await eventually(lambda: all_served("dummy-closed"))
    own_redis.freeze()
    before, text = len(upstream.requests), prose()
    burst = [chat(gateway, key, text=text) for key in ("dummy-closed", "dummy-unlimited") * 12]
    for reply in await asyncio.gather(*burst):
        assert (reply.code, reply.headers["retry-after"]) == ((503, "not_ready"), "1")
    assert len(upstream.requests) == before
    assert await all_served("dummy-open")
    own_redis.thaw()
    await eventually(lambda: all_served("dummy-closed"))
    await eventually(lambda: all_served("dummy-unlimited"))


def is_server(process):
    with contextlib.suppress(psutil.NoSuchProcess):  # it may end after it was listed
        return "-server" in process.name()
    return False


def servers(gateway):
    return list(filter(is_server, psutil.Process(gateway.pid).children(recursive=True)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("victim", ["server", "keeper"])
async def test_the_private_server_is_started_again_with_its_data(gateways, upstreams, victim):
    gateway = gateways(file_with(upstreams("vllm", keys=[UPSTREAM_KEY]), tenants=TENANTS), env=EMBEDDED)
    assert (await chat(gateway, "dummy-open")).status == 200
    await done(gateway, "GET", "/usage?tenant=open")
    (server,) = servers(gateway)
    (server if victim == "server" else server.parent()).kill()
    assert (await chat(gateway, "dummy-open")).status == 200
    await eventually(lambda: has_ended(server) and servers(gateway), "another server")

    async def both_are_counted():
        return (await done(gateway, "GET", "/usage?tenant=open"))["totals"]["requests"] == 2

    await eventually(both_are_counted)
    assert len(servers(gateway)) == 1


@pytest.mark.parametrize("frozen", [False, True])
async def test_the_private_server_does_not_outlive_a_killed_gateway(gateways, upstreams, frozen):
    gateway = gateways(file_with(upstreams("vllm", keys=[UPSTREAM_KEY])), env=EMBEDDED)
    (server,) = servers(gateway)
    family = psutil.Process(gateway.pid).children(recursive=True)
    if frozen:
        server.suspend()
    os.kill(gateway.pid, signal.SIGKILL)
    gateway.wait()
    await eventually(lambda: all(map(has_ended, family)), "the server and its keeper to end")
    gateway.start()
    assert (await chat(gateway)).status == 200
