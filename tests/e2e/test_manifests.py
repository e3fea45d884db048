"""The Kubernetes manifests and the alert rules, against a real gateway."""

import re
import subprocess

import pytest
import yaml

from scripts.programs import find
from tests.support.gateways import Gateway
from tests.support.pools import Pool
from tests.support.processes import ROOT, eventually, free_port
from tests.support.redis_servers import fresh_prefix

KUBERNETES, PROMETHEUS = ROOT / "config/kubernetes", ROOT / "config/prometheus"
RESOURCES = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
OBJECTS = {one["kind"]: one for one in (yaml.safe_load((KUBERNETES / name).read_text()) for name in RESOURCES)}
TEMPLATE = OBJECTS["Deployment"]["spec"]["template"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]
FLAGS = dict(argument.split("=") for argument in CONTAINER["args"][1:])


def project(mount, version, files):
    """As the kubelet does: the files' own links never change, only the `..data` link that they go through."""
    (mount / version).mkdir(parents=True)
    for name, text in files.items():
        (mount / version / name).write_text(text)
    old = (mount / "..data").resolve()
    (mount / "..data_tmp").symlink_to(version)
    (mount / "..data_tmp").replace(mount / "..data")
    for name in files:
        if (mount / name).is_symlink():
            (old / name).unlink()
        else:
            (mount / name).symlink_to(f"..data/{name}")


def test_the_objects_agree():
    labels, ports = TEMPLATE["metadata"]["labels"], {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    assert OBJECTS["Service"]["spec"]["selector"] == OBJECTS["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    assert OBJECTS["Service"]["spec"]["selector"] == labels
    assert ports == {"http": int(FLAGS["--port"]), "metrics": int(FLAGS["--metrics-port"])}
    assert TEMPLATE["spec"]["terminationGracePeriodSeconds"] > int(FLAGS["--drain-delay"]) + int(
        FLAGS["--drain-timeout"]
    )
    assert f"USER {TEMPLATE['spec']['securityContext']['runAsUser']}\n" in (ROOT / "Dockerfile").read_text()
    assert not any("subPath" in mount for mount in CONTAINER["volumeMounts"])


async def test_the_pods_command_passes_its_probes_and_follows_its_configmap(tmp_path, redis_url, upstreams):
    upstream, mount, metrics_port = upstreams("vllm"), tmp_path / "mount", free_port()
    ((name, text),) = OBJECTS["ConfigMap"]["data"].items()
    text = re.sub(r"http://[^\"]+", upstream.url, text)
    project(mount, "..1", {name: text})
    secret = {
        "FLEET_KEY": "dummy-fleet-key",
        "TENANT_KEY": "dummy-tenant-key-0123456789",
        "WARMGATE_REDIS_URL": redis_url,
    }
    flags = FLAGS | {"--host": "127.0.0.1", "--metrics-port": metrics_port, "--drain-delay": 0}
    flags["--config"] = flags["--config"].replace(CONTAINER["volumeMounts"][0]["mountPath"], str(mount))
    del flags["--port"]
    gateway = Gateway(
        tmp_path,
        flags=[f"{flag}={value}" for flag, value in flags.items()],
        env=secret | {"WARMGATE_REDIS_PREFIX": fresh_prefix()},
        key=secret["TENANT_KEY"],
    )

    async def models():
        return [model["id"] for model in (await gateway.get("/v1/models")).json["data"]]

    async def has_reloaded():
        return await models() == [renamed]

    with gateway:
        assert await models() == ["chat"]
        for renamed in ("talk", "chat"):
            project(mount, f"..{renamed}", {name: text.replace("name: chat", f"name: {renamed}")})
            await eventually(has_reloaded)
        gateway.url = f"http://127.0.0.1:{metrics_port}"
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert (await gateway.get(CONTAINER[probe]["httpGet"]["path"], key=None)).status == 200


async def test_alerts_name_only_metrics_and_labels_that_exist(gateways):
    pool = Pool("chat")
    tenant = {"name": "acme", "keys": ["dummy-tenant-key-0123456789"], "budget": {"usd": 5, "period": "day"}}
    pool.definition["price"] = {"input": 1, "output": 1}
    with pool.upstream:
        gateway = gateways(pool.catalog() | {"tenants": [tenant]}, flags=["--workers", "2"], key=tenant["keys"][0])
        pool.replicas = [gateway]
        assert (await pool.chat(stream=True)).status == 200
    assert (await pool.chat()).status == 502
    labels = {}
    for sample in (await gateway.metrics()).samples:
        labels.setdefault(sample.name, {"instance", "job"}).update(sample.labels)
    groups = yaml.safe_load((PROMETHEUS / "alerts.yaml").read_text())["groups"]
    for expression in (rule["expr"] for group in groups for rule in group["rules"]):
        used = re.findall(r"\w+", " ".join(re.findall(r"by \(.*?\)|\w+=~?\"", expression)).replace("by (", ""))
        for name in re.findall(r"warmgate_\w+", expression):
            assert set(used) <= labels[name], expression


@pytest.mark.skipif(not find("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize("command", ["check rules --lint-fatal alerts.yaml", "test rules alerts.test.yaml"])
def test_promtool_accepts_the_alerts(command):
    done = subprocess.run([find("promtool"), *command.split()], cwd=PROMETHEUS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
