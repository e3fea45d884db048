"""Endpoints that come and go with a DNS name. The resolver is a file, put in place as each gateway starts."""

import asyncio
import os
import sys

import pytest

from tests.support.engines import Engine
from tests.support.pools import follow_up, prose, user
from tests.support.processes import ROOT, eventually
from tests.support.scripts import Gate
from tests.support.upstream import MODEL

RESOLVER = """
from pathlib import Path
from gateway.fleet import discovery

async def resolve(name):
    return Path(__file__).with_name(name).read_text().split()

discovery.resolve, discovery.INTERVAL = resolve, 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
async def test_replicas_follow_a_name_alike_and_break_no_stream(gateways, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(RESOLVER)
    (record := tmp_path / "localhost").write_text("127.0.0.1")
    with Engine() as server:
        server.also_listen_on("127.0.0.2")
        first, second = (f"p/127.0.0.{n}:{server.port}" for n in (1, 2))
        endpoint = {"name": "pods", "discover": {"dns": "localhost", "port": server.port}, "max_concurrency": 9}
        catalog = {
            "providers": [{"name": "p", "type": "vllm", "endpoints": [endpoint]}],
            "models": [{"name": MODEL, "targets": [{"provider": "p"}]}],
        }
        replicas = gateways.replicas(2, catalog, env={"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"})

        async def chat(messages, via=0):
            body = {"model": MODEL, "messages": messages, "stream": True}
            return await replicas[via].post("/v1/chat/completions", body)

        async def states_are(expected):
            return all([{n: r["state"] for n, r in (await one.load()).items()} == expected for one in replicas])

        assert await states_are({first: "active"})
        messages = [user(prose())]
        assert (await chat(messages)).endpoint == first

        record.write_text("127.0.0.2 127.0.0.1")
        await eventually(lambda: states_are({first: "active", second: "active"}))
        assert (await replicas[1].load())[second]["max_concurrency"] == 9

        async def is_failing():
            return all([(await one.metrics()).sum("warmgate_dns_failing") for one in replicas])

        record.unlink()
        await eventually(is_failing)
        assert await states_are({first: "active", second: "active"})

        server.script(gate := Gate())
        stream = asyncio.create_task(chat(follow_up(messages), via=1))
        await eventually(lambda: gate.arrived)
        record.write_text("127.0.0.2")
        await eventually(lambda: states_are({first: "removed", second: "active"}))
        assert (await chat(follow_up(messages))).endpoint == second
        assert server.last.headers["host"] == f"127.0.0.2:{server.port}"
        gate.release()
        reply = await stream
        assert (reply.endpoint, reply.affinity, reply.events[-1]) == (first, "prefix", "[DONE]")
