"""config/compose-sentinel.yml, in the way of test_compose.py: resolved by Compose, then run as plain processes."""

import contextlib
import json
import subprocess
import sys

from tests.e2e.test_compose import CHAT, TENANT_KEY, chat, program, rehome
from tests.support.gateways import ADMIN_KEY, Gateway
from tests.support.processes import ROOT, clean_env, eventually
from tests.support.redis_servers import RedisServer
from tests.support.redis_topologies import is_synced, role
from tests.support.upstream import ANSWER


async def test_the_sentinel_variant_survives_its_primary_and_a_restart_does_not_undo_the_failover(tmp_path, upstreams):
    variables = {"UPSTREAM_URL": upstreams("openai_compatible").url, "TENANT_KEY": TENANT_KEY}
    files = ("-f", "docker-compose.yml", "-f", "config/compose-sentinel.yml")
    command = [program("docker-compose"), "--env-file", "/dev/null", *files, "config", "--format", "json"]
    env = clean_env(tmp_path, variables | {"WARMGATE_ADMIN_KEY": ADMIN_KEY})
    resolved = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (resolved.returncode, resolved.stderr) == (0, "")
    services = json.loads(resolved.stdout)["services"]
    assert [name for name, service in services.items() if service.get("ports")] == ["balancer"]
    assert services["gateway-1"]["environment"] == services["gateway-2"]["environment"]

    servers = {name: RedisServer(tmp_path / name) for name in services if name.startswith(("redis", "sentinel"))}
    primary, replica, *sentinels = servers.values()
    primary_address = f"{services['redis']['networks']['default']['ipv4_address']} 6379"
    gateway = Gateway(tmp_path / "gateway", key=TENANT_KEY)
    rehome(services["gateway-1"], gateway, {f"{name}:26379": f"127.0.0.1:{one.port}" for name, one in servers.items()})
    gateway.command[:0] = [sys.executable, "-m", "gateway"]

    async def counted(requests):
        reply = await gateway.admin("GET", "/admin/v1/usage?tenant=default")
        return reply.status == 200 and reply.json["totals"]["requests"] == requests

    with contextlib.ExitStack() as stack:
        for name, server in servers.items():
            *shell, script = services[name]["command"]
            script = script.replace(primary_address, f"127.0.0.1 {primary.port}")
            server.command = [*shell, f"{script} --port {server.port} --bind 127.0.0.1 --repl-diskless-sync-delay 0"]
            stack.callback(server.start().kill)
            if server is replica:
                await eventually(lambda: is_synced(replica), "the replica to copy the primary")
        stack.callback(gateway.start().kill)
        assert (await gateway.post(CHAT, chat())).text == ANSWER
        await eventually(lambda: replica.call("KEYS", "*:d1:usage:*"), "the usage to reach the replica")
        await eventually(lambda: all(one.call("INFO", "sentinel")["master0"]["sentinels"] == 3 for one in sentinels))

        primary.kill()
        assert (await gateway.post(CHAT, chat())).text == ANSWER
        await eventually(lambda: counted(2), "the new primary to have both requests", 60)
        assert role(replica.restart()) == "master"
