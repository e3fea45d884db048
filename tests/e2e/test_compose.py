"""docker-compose.yml without a Docker engine: Compose resolves the file, and its services run as plain processes.

Commands, variables and mounted files are the real ones. Only addresses and paths are replaced.
"""

import asyncio
import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from scripts import programs
from tests.support.gateways import ADMIN_KEY, Gateway
from tests.support.pools import follow_up, prose, user
from tests.support.processes import ROOT, clean_env, eventually
from tests.support.redis_servers import RedisServer
from tests.support.scripts import Gate, interrupted
from tests.support.upstream import ANSWER, MODEL, WORDS, Upstream

CHAT = "/v1/chat/completions"
TENANT_KEY = "dummy-tenant-key"
UPSTREAM_KEY = "dummy-upstream-key"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def program(name):
    return programs.find(name) or pytest.skip(f"{name} is missing; `make test` installs it where it can")


def compose_config(home, variables):
    # An empty file stands in for the developer's own .env.
    command = [program("docker-compose"), "--env-file", "/dev/null", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=clean_env(home, variables), capture_output=True, text=True)


def image_command(instruction):
    return json.loads(re.search(rf"^{instruction}[^[]*(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


@dataclass
class Stack:
    upstream: Upstream
    redis: RedisServer
    replicas: list[Gateway]
    balancer: Gateway  # HAProxy, which to a client is a gateway


def rehome(service, process, addresses):
    """Give `process` the service's command, variables and mounts, with its own port and the peers' addresses."""
    changes = addresses | {"0.0.0.0:8080": f"127.0.0.1:{process.port}", "0.0.0.0": "127.0.0.1"}
    (mount,) = service["volumes"]
    folder = shutil.copytree(mount["source"], process.directory / "mount")
    changes[mount["target"]] = str(folder)
    pattern = re.compile("|".join(map(re.escape, changes)))

    def replace(text):
        return pattern.sub(lambda found: changes[found[0]], text)

    for path in Path(folder).iterdir():
        path.write_text(replace(path.read_text()))
    process.command = [str(process.port) if word == "8080" else replace(word) for word in service["command"]]
    variables = {name: replace(value) for name, value in service.get("environment", {}).items() if value is not None}
    process.env = clean_env(process.directory, variables)


@contextlib.contextmanager
def running_stack(folder, upstream, variables):
    haproxy = program("haproxy")
    resolved = compose_config(folder, {"UPSTREAM_URL": upstream.url, "TENANT_KEY": TENANT_KEY} | variables)
    assert resolved.returncode == 0, resolved.stderr
    services = json.loads(resolved.stdout)["services"]

    redis_program, *redis_flags = services["redis"]["command"]
    redis = RedisServer(folder / "redis", *redis_flags, program=redis_program)
    replicas = {name: Gateway(folder / name) for name, service in services.items() if "build" in service}
    balancer = Gateway(folder / "balancer", key=TENANT_KEY)
    assert set(services) == {"redis", "balancer", *replicas} and len(replicas) == 2
    addresses = {f"{name}:8080": f"127.0.0.1:{replica.port}" for name, replica in replicas.items()}
    addresses["redis:6379"] = f"127.0.0.1:{redis.port}"

    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(redis)
        assert image_command("ENTRYPOINT") == ["warmgate"]
        for name, replica in replicas.items():
            rehome(services[name], replica, addresses)
            replica.command[:0] = [sys.executable, "-m", "gateway"]
            cleanup.callback(replica.kill)
            replica.start(wait=False)
        for replica in replicas.values():
            replica.wait_ready()
        rehome(services["balancer"], balancer, addresses)
        balancer.command[0] = haproxy
        cleanup.enter_context(balancer)
        yield Stack(upstream, redis, list(replicas.values()), balancer)
    for replica in replicas.values():
        assert "Traceback" not in replica.logs()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, module_upstreams):
    upstream = module_upstreams("vllm", keys=[UPSTREAM_KEY])
    variables = {"UPSTREAM_TYPE": "vllm", "UPSTREAM_KEY": UPSTREAM_KEY, "WARMGATE_ADMIN_KEY": ADMIN_KEY}
    with running_stack(tmp_path_factory.mktemp("compose"), upstream, variables) as running:
        yield running


def chat(messages=None, **fields):
    return {"model": MODEL, "messages": messages or [user("Hello")]} | fields


def passes_health_check(replica):
    _, *arguments = image_command("HEALTHCHECK")
    arguments = [argument.replace(":8080", f":{replica.port}") for argument in arguments]
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0


@pytest.mark.parametrize(("given", "missing"), [("UPSTREAM_URL", "TENANT_KEY"), ("TENANT_KEY", "UPSTREAM_URL")])
def test_compose_names_a_variable_that_is_missing(tmp_path, given, missing):
    result = compose_config(tmp_path, {given: "anything"})
    assert result.returncode != 0
    assert missing in result.stderr


def test_only_the_balancer_is_published_and_only_on_loopback(tmp_path):
    result = compose_config(tmp_path, {"UPSTREAM_URL": "anything", "TENANT_KEY": "anything"})
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert published == [("balancer", "127.0.0.1")]


async def test_a_conversation_is_known_to_both_replicas(stack):
    messages, replies = [user(prose())], []
    for _ in range(4):
        replies.append(await stack.balancer.post(CHAT, chat(messages)))
        messages = follow_up(messages)
    assert [reply.text for reply in replies] == [ANSWER] * 4
    assert [reply.affinity for reply in replies] == ["none", "prefix", "prefix", "prefix"]
    await eventually(lambda: all(replica.request_log() for replica in stack.replicas), "both replicas to serve")
    assert stack.redis.call("INFO", "persistence")["aof_enabled"] == 1


async def test_the_tenant_key_is_needed_and_shows_the_upstreams_models(stack):
    assert (await stack.balancer.post(CHAT, chat(), key="another-key")).code == (401, "invalid_api_key")
    assert [model.id async for model in stack.balancer.openai().models.list()] == [MODEL]


async def test_the_balancer_passes_events_on_before_the_stream_ends(stack):
    gate = Gate()
    stack.upstream.script(interrupted(2, gate))
    async with stack.balancer.open("POST", CHAT, json=chat(stream=True)) as response:
        await response.content.readuntil(WORDS[0].encode())
        gate.release()
        assert (await response.read()).endswith(b"data: [DONE]\n\n")


async def test_leaving_before_the_reply_begins_cancels_the_upstream(stack):
    gate = Gate()
    stack.upstream.script(gate)
    request = asyncio.create_task(stack.balancer.post(CHAT, chat()))
    await eventually(lambda: gate.arrived, "the request to arrive")
    request.cancel()
    await eventually(lambda: stack.upstream.last.cancelled, "the upstream to be cancelled")
    stack.replicas[0].wait_idle()


async def test_with_only_the_required_variables_a_replica_can_stop_without_a_failed_request(tmp_path, upstreams):
    with running_stack(tmp_path, upstreams("openai_compatible"), {}) as stack:
        leaving = stack.replicas[0]
        assert passes_health_check(leaving)

        async def answered():
            assert (await stack.balancer.post(CHAT, chat(stream=True))).text == ANSWER

        leaving.signal(signal.SIGTERM)
        while leaving.running:
            await answered()
            await asyncio.sleep(0.05)
        for _ in range(4):
            await answered()
        assert leaving.wait() == 0
        assert not passes_health_check(leaving)
