"""Real Redis servers on loopback."""

import shutil
import signal
import uuid
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.processes import Process, free_port, wait_until

SLOTS = 16384


def fresh_prefix():
    """A value for WARMGATE_REDIS_PREFIX that keeps a test apart from the others on a shared server."""
    return f"test{uuid.uuid4().hex[:10]}"


def find_program(name=None):
    path = shutil.which(name) if name else shutil.which("redis-server") or shutil.which("valkey-server")
    assert path, f"{name or 'redis-server'} is not on PATH; `make test` installs it"
    return path


class RedisServer(Process):
    """Keeps nothing across a restart, unless `args` say `--appendonly yes`."""

    def __init__(self, directory, *args, program=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        defaults = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", "--dir", directory]
        super().__init__([find_program(program), *defaults, *args], directory)

    def client(self, **options):
        options = {"socket_timeout": 5, "protocol": 2, "retry": Retry(NoBackoff(), 0)} | options
        return redis.Redis("127.0.0.1", self.port, **options)

    def call(self, *command):
        with self.client(decode_responses=True) as client:
            return client.execute_command(*command)

    def start(self):
        super().start()
        self.wait_for(self._answers, "Redis to answer")
        return self

    def _answers(self):
        try:
            return self.call("PING")
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def freeze(self):
        """Stop answering, with every socket left open."""
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def restart(self):
        self.stop()
        return self.start()


class RedisCluster:
    """Three shards, with no replicas."""

    def __init__(self, directory, *args, shards=3, program=None):
        self.nodes = [
            RedisServer(Path(directory) / f"shard{index}", "--cluster-enabled", "yes", *args, program=program)
            for index in range(shards)
        ]
        self.url = f"redis+cluster://127.0.0.1:{self.nodes[0].port}"

    def start(self):
        try:
            for index, node in enumerate(self.nodes):
                first, last = (SLOTS * edge // len(self.nodes) for edge in (index, index + 1))
                node.start()
                node.call("CLUSTER", "ADDSLOTS", *range(first, last))
                node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                for earlier in self.nodes[:index]:
                    node.call("CLUSTER", "MEET", "127.0.0.1", earlier.port)
            wait_until(self._formed, "the cluster to form")
        except BaseException:
            self.stop()
            raise
        return self

    def _formed(self):
        reports = [node.call("CLUSTER INFO") for node in self.nodes]
        return all(info["cluster_state"] == "ok" and int(info["cluster_slots_ok"]) == SLOTS for info in reports)

    def client(self, **options):
        return redis.RedisCluster("127.0.0.1", self.nodes[0].port, protocol=2, **options)

    def stop(self):
        for node in self.nodes:
            node.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
