"""Redis as it is run in production: with TLS and a restricted user, behind Sentinel, or as a Cluster with replicas."""

import contextlib
import datetime
import ipaddress
import re
from pathlib import Path

import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from redis.crc import key_slot

from tests.support.processes import ROOT, wait_until
from tests.support.redis_servers import RedisCluster, RedisServer

LOGIN = "warmgate:dummy-redis-password"
_QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def documented_rules(user):
    """The ACL rules that docs/redis.md gives, for the tests' prefixes."""
    line = re.search(rf"^ACL SETUSER {user} on >\S+ (.*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)[1]
    return line.replace("warmgate:*", "test*").split()


def certificate(directory):
    """One file, with a key and a self-signed certificate for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, Path(directory) / "redis.pem"
    path.parent.mkdir(parents=True, exist_ok=True)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + made.public_bytes(pem))
    return path


class SecureServer(RedisServer):
    """Speaks only TLS, and wants a client certificate. The default user is left for the test's own calls."""

    def __init__(self, directory, *args, pem=None, program=None):
        self.pem = pem or certificate(directory)
        super().__init__(directory, *args, program=program)
        files = [word for name in ("cert", "key", "ca-cert") for word in (f"--tls-{name}-file", str(self.pem))]
        self.command += ["--port", "0", "--tls-port", str(self.port), *files]
        self.command += ["--tls-replication", "yes", "--tls-cluster", "yes"]
        self.query = f"?ssl_ca_certs={self.pem}&ssl_certfile={self.pem}"
        self.url = f"rediss://{LOGIN}@127.0.0.1:{self.port}{self.query}"

    def client(self, **options):
        return super().client(ssl=True, ssl_ca_certs=str(self.pem), ssl_certfile=str(self.pem), **options)

    def start(self):
        super().start()
        user = "warmgate-sentinel" if "--sentinel" in self.command else "warmgate"
        self.call("ACL", "SETUSER", user, "on", f">{LOGIN.partition(':')[2]}", *documented_rules(user))
        return self


def _maker(directory, secure):
    options = {"pem": certificate(directory)} if secure else {}
    return lambda name, *args: (SecureServer if secure else RedisServer)(Path(directory) / name, *args, **options)


def role(server):
    with contextlib.suppress(redis.RedisError):
        return server.call("ROLE")[0]
    return None


def is_synced(replica):
    return replica.call("INFO", "replication").get("master_link_status") == "up"


class Sentinels(contextlib.ExitStack):
    """A primary, its replicas, and the sentinels that watch them under the name `main`."""

    def __init__(self, directory, *, replicas=1, sentinels=3, secure=False):
        super().__init__()
        make = _maker(directory, secure)
        self.servers = [make("primary", *_QUICK_SYNC)]
        primary = ("127.0.0.1", self.servers[0].port)
        self.servers += [make(f"replica{n}", "--replicaof", *primary, *_QUICK_SYNC) for n in range(replicas)]
        self.sentinels = [make(f"sentinel{n}") for n in range(sentinels)]
        for sentinel in self.sentinels:
            settings = sentinel.directory / "sentinel.conf"
            settings.write_text(
                f"sentinel monitor main {primary[0]} {primary[1]} {sentinels // 2 + 1}\n"
                "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
            )
            del sentinel.command[5:7]  # --save
            sentinel.command[1:1] = [str(settings), "--sentinel"]
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/main"
        if secure:
            login = f"&sentinel_username=warmgate-sentinel&sentinel_password={LOGIN.partition(':')[2]}"
            self.url = f"rediss+sentinel://{LOGIN}@{hosts}/main{self.servers[0].query}{login}"

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for server in self.servers:
                stack.callback(server.start().kill)
            wait_until(lambda: all(map(is_synced, self.servers[1:])), "the replicas to copy the primary")
            for sentinel in self.sentinels:
                stack.callback(sentinel.start().kill)
            wait_until(lambda: all(map(self._knows_everyone, self.sentinels)), "the sentinels to meet")
            self.push(stack.pop_all())
        return self

    def _knows_everyone(self, sentinel):
        (seen,) = (value for name, value in sentinel.call("INFO", "sentinel").items() if name == "master0")
        return (seen["slaves"], seen["sentinels"]) == (len(self.servers) - 1, len(self.sentinels))

    def fail_over(self):
        """As an operator would, with the primary still running."""

        def accepted():
            with contextlib.suppress(redis.ResponseError):
                return self.sentinels[0].call("SENTINEL", "FAILOVER", "main")
            return None

        wait_until(accepted, "a sentinel to begin the failover")


class Cluster(RedisCluster):
    """Three shards; `add_replica` gives one a stand-in."""

    def __init__(self, directory, *, secure=False):
        self._make = _maker(directory, secure)
        self._settings = ("--cluster-enabled", "yes", "--cluster-node-timeout", 1500, *_QUICK_SYNC)
        self.nodes = [self._make(f"shard{n}", *self._settings) for n in range(3)]
        self.url = self.nodes[0].url.replace("://", "+cluster://", 1)

    def owner(self, key):
        """The server that has a key's slot, as a running one sees it."""
        asked, slot = next(node for node in self.nodes if node.running), key_slot(key.encode())
        port = next(one[2][1] for one in asked.call("CLUSTER", "SLOTS") if one[0] <= slot <= one[1])
        return next(node for node in self.nodes if node.port == port)

    def add_replica(self, primary):
        replica, name = self._make(f"shard{len(self.nodes)}", *self._settings), primary.call("CLUSTER", "MYID")
        self.nodes.append(replica.start())
        for node in self.nodes[:-1]:
            node.call("CLUSTER", "MEET", "127.0.0.1", replica.port)
        wait_until(lambda: name in replica.call("CLUSTER", "NODES"), "the replica to join")
        replica.call("CLUSTER", "REPLICATE", name)
        wait_until(lambda: is_synced(replica), "the replica to copy its primary")
        wait_until(lambda: all(f"slave {name}" in node.call("CLUSTER", "NODES") for node in self.nodes), "the news")
        return replica

    def migrate(self, key):
        """Move a key's slot as redis-cli does, pausing after each step."""
        slot, source = key_slot(key.encode()), self.owner(key)
        target = next(node for node in self.nodes if node is not source)
        source_id, target_id = (node.call("CLUSTER", "MYID") for node in (source, target))
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        yield
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.call("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 5000)
            yield
        for node in dict.fromkeys([target, source, *self.nodes]):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        yield
