"""Each way to install Warmgate, from a copy of the working tree into an empty environment. `make test-install`."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gateway.console import STATIC
from scripts import environment
from tests.support.gateways import Gateway
from tests.support.pools import user
from tests.support.processes import ROOT
from tests.support.redis_servers import find_program
from tests.support.upstream import ANSWER, MODEL

pytestmark = pytest.mark.timeout(600)


def machine_env():
    """Installers need the machine's settings for reaching its registries, but nothing that points at this checkout."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_", "MAKE"))}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=machine_env(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if everything were committed now."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message", "Snapshot"]):
        run(*git, *step, cwd=copy)
    return copy


def pip_install(repository, venv, requirement):
    environment.create(venv)
    # Constraints add no package, so a dependency that the project forgot to declare is still missing.
    pins = repository / "requirements/runtime.txt"
    run(venv / "bin/pip", "install", "--no-compile", "--constraint", pins, requirement, cwd=venv)


def from_wheel(repository, scratch, venv):
    run(sys.executable, "-m", "build", "--outdir", scratch, repository, cwd=scratch)
    (wheel,) = scratch.glob("*.whl")
    pip_install(repository, venv, wheel)


def from_git(repository, scratch, venv):
    pip_install(repository, venv, f"git+{repository.as_uri()}")


def from_dockerfile(repository, scratch, venv):
    """Follow the COPY and RUN lines of the image's build stage."""
    stage = (repository / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[1]
    in_context = (repository / ".dockerignore").read_text().split()
    environment.create(venv)
    for instruction, _, text in (line.partition(" ") for line in stage.splitlines()):
        if instruction == "RUN":
            script = text.replace("python -m venv /opt/warmgate", "true").replace("/opt/warmgate", str(venv))
            run("sh", "-c", script, cwd=scratch)
        elif instruction == "COPY":
            *sources, target = text.split()
            (scratch / target).mkdir(exist_ok=True)
            for source in sources:
                assert f"!{source}" in in_context, f".dockerignore hides {source}"
                if (repository / source).is_dir():
                    shutil.copytree(repository / source, scratch / target, dirs_exist_ok=True)
                else:
                    shutil.copy(repository / source, scratch / target)


@pytest.fixture(scope="module", params=[from_wheel, from_git, from_dockerfile])
def warmgate(request, repository, tmp_path_factory):
    venv, scratch = tmp_path_factory.mktemp("venv"), tmp_path_factory.mktemp("build")
    request.param(repository, scratch, venv)
    shutil.rmtree(scratch)
    return venv / "bin/warmgate"


async def ask(gateway, model=MODEL):
    stream = await gateway.openai().chat.completions.create(model=model, messages=[user("Hello")], stream=True)
    return "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])


@pytest.mark.parametrize("has_redis", [True, False], ids=["with_redis", "without_redis"])
async def test_an_installed_copy_serves_a_request(warmgate, has_redis, upstreams, tmp_path):
    path = tmp_path / "bin"
    path.mkdir()
    if has_redis:
        redis = Path(find_program())
        (path / redis.name).symlink_to(redis)
    unset = dict.fromkeys(["PYTHONPATH", "WARMGATE_REDIS_URL", "WARMGATE_REDIS_PREFIX", "WARMGATE_DATA_DIR"])
    gateway = Gateway(tmp_path / "home", env=unset | {"PATH": path}, flags=["--upstream", upstreams("vllm").url])
    gateway.command[:3] = [str(warmgate)]

    with gateway:
        assert await ask(gateway) == ANSWER
        for file in STATIC.rglob("*.*"):
            name = file.relative_to(STATIC).as_posix().removesuffix("index.html")
            assert (await gateway.get(f"/console/{name}")).body == file.read_bytes()
        gateway.wait_idle()
        children = psutil.Process(gateway.pid).children(recursive=True)
        assert any(child.name().startswith(("redis", "valkey")) for child in children) == has_redis
        assert gateway.stop() == 0
    assert psutil.wait_procs(children, timeout=10)[1] == []
    assert any(gateway.directory.rglob("*.aof")) == has_redis
    assert ("in-process" in gateway.logs()) != has_redis
    assert "Traceback" not in gateway.logs()


@contextlib.contextmanager
def make_run(repository, folder, *variables):
    gateway = Gateway(folder)
    gateway.command = ["make", "-C", str(repository), "run", f"ARGS=--port {gateway.port}", *variables]
    gateway.env = machine_env() | {"WARMGATE_DATA_DIR": str(folder / "data")}
    gateway.start(wait=False)
    try:
        # Installing takes as long as the network makes it; the test's own timeout bounds that.
        while gateway.running and not (repository / ".venv/bin/warmgate").exists():
            time.sleep(0.2)
        yield gateway.wait_ready()
        os.killpg(gateway.pid, signal.SIGINT)  # Ctrl-C
        gateway.wait()
    finally:
        gateway.kill()
    assert "Traceback" not in gateway.logs()


async def test_make_run_sets_up_a_fresh_clone_once(repository, upstreams, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", repository, clone, cwd=tmp_path)

    with make_run(clone, tmp_path / "demo") as demo:
        models = await demo.openai().models.list()
        assert await ask(demo, models.data[0].id)
    assert "simulated" in demo.logs().lower()

    with make_run(clone, tmp_path / "serve", f"UPSTREAM={upstreams('vllm').url}") as gateway:
        assert await ask(gateway) == ANSWER
    assert "Installing" in demo.stdout() and "Installing" not in gateway.stdout()
