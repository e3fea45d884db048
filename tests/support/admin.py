"""Short ways to use the admin API in a test."""

import subprocess
import sys

from tests.support.pools import UPSTREAM_KEY, user
from tests.support.processes import eventually
from tests.support.upstream import MODEL

SECRET = {"WARMGATE_SECRET_KEY": "dummy-secret-key-for-tests-0123456789"}
PRICE = {"input": "0.10", "cached_input": "0.01", "output": "0.70"}


async def call(gateway, method, path, body=None, **options):
    return await gateway.admin(method, f"/admin/v1{path}", body, **options)


async def done(gateway, method, path, body=None, **options):
    reply = await call(gateway, method, path, body, **options)
    assert reply.status in (200, 201, 204), reply
    return reply.json if reply.body else None


def refusal(reply):
    return reply.code[0], reply.json["error"]["param"]


def provider_of(*upstreams, **fields):
    endpoints = [{"name": f"e{n}", "url": one.url, "api_key": UPSTREAM_KEY} | fields for n, one in enumerate(upstreams)]
    return {"type": "vllm", "endpoints": endpoints}


def model_on(*providers, **fields):
    return {"targets": [{"provider": name, "model": MODEL} for name in providers], "price": PRICE} | fields


def file_with(upstream, **sections):
    return {
        "providers": [{"name": "filed"} | provider_of(upstream)],
        "models": [{"name": "chat"} | model_on("filed")],
    } | sections


async def add_pool(gateway, *upstreams, name="chat"):
    await done(gateway, "PUT", "/providers/fleet", provider_of(*upstreams))
    await done(gateway, "PUT", f"/models/{name}", model_on("fleet"))


async def add_tenant(gateway, name="acme", **fields):
    """Its first key."""
    await done(gateway, "PUT", f"/tenants/{name}", fields)
    return await done(gateway, "POST", f"/tenants/{name}/keys", {"name": "first"})


async def chat(gateway, key=None, model="chat", text="Hello"):
    return await gateway.post("/v1/chat/completions", {"model": model, "messages": [user(text)]}, key=key)


async def until_status(gateway, status, key=None, model="chat"):
    async def reached():
        assert (await chat(gateway, key, model)).status == status
        return True

    await eventually(reached)


async def until_reported(gateway, **expected):
    async def reached():
        status = await done(gateway, "GET", "/status")
        assert {name: status[name] for name in expected} == expected
        return status

    return await eventually(reached)


def command(gateway, *words, stdin=None):
    line = [sys.executable, "-m", "gateway", "admin", *map(str, words)]
    env = gateway.env | {"WARMGATE_PORT": str(gateway.port)}
    return subprocess.run(line, env=env, cwd=gateway.directory, input=stdin, capture_output=True, text=True, timeout=60)
