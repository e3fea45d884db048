"""The installer's choices, on a PATH that holds only stand-ins for the package managers."""

import shutil
import subprocess

import pytest

from scripts import programs


@pytest.fixture
def add_command(tmp_path, monkeypatch):
    folder = tmp_path / "machine"
    folder.mkdir()
    for tool in ("mkdir", "cp"):
        (folder / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(programs, "TOOLS", tmp_path / "a checkout" / "tools")

    def add(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return add


@pytest.fixture
def conda(add_command):
    payload = add_command("payload", 'echo "from conda: $*"')
    add_command("micromamba", f'mkdir -p "$5/bin" && cp "{payload}" "$5/bin/redis-server"')


def output_of(name):
    return subprocess.check_output([programs.find(name), "an argument"], text=True).strip()


def test_a_program_of_the_machine_is_left_alone(add_command, conda):
    add_command("redis-server", "echo from the machine")
    assert programs.ensure("redis-server")
    assert output_of("redis-server") == "from the machine"


def test_a_copy_that_has_stopped_working_is_replaced(conda):
    assert programs.ensure("redis-server")
    shutil.rmtree(programs.TOOLS / "redis-server")
    assert programs.ensure("redis-server")
    assert output_of("redis-server") == "from conda: an argument"


def test_the_next_registry_is_tried_when_one_fails(add_command):
    payload = add_command("payload", "echo from brew")
    add_command("micromamba", "exit 1")
    add_command("brew", f'[ "$*" = "install redis" ] && cp "{payload}" "{payload.parent}/redis-server"')
    assert programs.ensure("redis-server")
    assert output_of("redis-server") == "from brew"


@pytest.mark.parametrize(
    ("arguments", "ci", "status"),
    [(["haproxy"], "", 1), (["--optional", "haproxy"], "", 0), (["--optional", "haproxy"], "true", 1)],
)
def test_a_program_that_cannot_be_had(add_command, monkeypatch, capsys, arguments, ci, status):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr("sys.argv", ["programs", *arguments])
    assert programs.main() == status
    assert "Could not install haproxy. Put it on PATH, or make apt-get or brew available" in capsys.readouterr().err
