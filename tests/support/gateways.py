"""The gateway as its users meet it: a process, a port and its output."""

import contextlib
import http.client
import json
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Process, eventually, free_port, wait_until
from tests.support.redis_servers import fresh_prefix

ADMIN_KEY = "dummy-admin-key-for-tests-0123456789"
IN_PROCESS = "memory://"
USUAL_TIMEOUT = {"WARMGATE_REDIS_TIMEOUT": None}  # for a test that freezes Redis


@dataclass
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def code(self):
        """The status and the code of an error, which must have OpenAI's shape."""
        assert self.headers["content-type"].startswith("application/json"), self
        error = self.json.get("error")
        assert error and {"message", "type", "param", "code"} <= set(error), self
        return self.status, error["code"]

    @property
    def endpoint(self):
        return self.headers["x-warmgate-endpoint"]

    @property
    def attempts(self):
        return int(self.headers["x-warmgate-attempts"])

    @property
    def affinity(self):
        return self.headers["x-warmgate-affinity"]

    @property
    def events(self):
        """The data of a stream's events, decoded; the last may be "[DONE]"."""
        data = [line[5:].strip().decode() for line in self.body.splitlines() if line.startswith(b"data:")]
        return [item if item == "[DONE]" else json.loads(item) for item in data]

    @property
    def text(self):
        """What a chat reply says, streamed or not."""
        if not self.headers["content-type"].startswith("text/event-stream"):
            return self.json["choices"][0]["message"]["content"]
        chunks = [event for event in self.events if event != "[DONE]"]
        return "".join(
            choice["delta"].get("content") or "" for chunk in chunks for choice in chunk.get("choices") or []
        )


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def sum(self, name, **labels):
        """The total of the samples that have this name and at least these labels."""
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())


class Gateway(Process):
    """`catalog` is a dict, text, bytes, or None for no file. `key` is what its helpers call with by default."""

    def __init__(self, directory, catalog=None, *, env=None, flags=(), key="dummy-client-key", port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = key
        self.config = Path(directory) / "warmgate.yaml"
        defaults = {
            "WARMGATE_ADMIN_KEY": ADMIN_KEY,
            "WARMGATE_DATA_DIR": Path(directory) / "data",
            "WARMGATE_REDIS_URL": IN_PROCESS,
            "WARMGATE_REDIS_PREFIX": fresh_prefix(),
            "WARMGATE_DRAIN_DELAY": 0,
            "WARMGATE_MAX_LOOP_LAG": 60,  # on a crowded machine, lag is not the gateway's own
        }
        source = [] if catalog is None else ["--config", self.config]
        command = [sys.executable, "-m", "gateway", "serve", *source, "--port", self.port, *flags]
        super().__init__(command, directory, defaults | (env or {}))
        if catalog is not None:
            self.write_catalog(catalog)

    def write_catalog(self, catalog):
        text = yaml.safe_dump(json.loads(json.dumps(catalog)), sort_keys=False) if type(catalog) is dict else catalog
        draft = self.config.with_suffix(".draft")
        draft.write_bytes(text.encode() if type(text) is str else text)
        draft.replace(self.config)

    def start(self, wait=True):
        super().start()
        return self.wait_ready() if wait else self

    def wait_ready(self):
        self.wait_for(lambda: self._get("/readyz")[0] == 200, "/readyz")
        return self

    def _get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            try:
                connection.request("GET", path, headers={"authorization": f"Bearer {self.admin_key}"})
                response = connection.getresponse()
                return response.status, response.read()
            except OSError:
                return None, b""

    @property
    def admin_key(self):
        return self.env.get("WARMGATE_ADMIN_KEY")

    def sdk_options(self, key=None):
        """For any client of the official SDKs. It keeps no connection, so needs no closing and suits any loop."""
        return {
            "api_key": key or self.key,
            "max_retries": 0,
            "timeout": 60,
            "default_headers": {"Connection": "close"},
        }

    def openai(self, key=None, path="/v1"):
        return openai.AsyncOpenAI(base_url=self.url + path, **self.sdk_options(key))

    @contextlib.asynccontextmanager
    async def open(self, method, path, *, key=..., headers=None, **options):
        """A request whose reply is read bit by bit. Leaving the block hangs up. `key=None` sends no key."""
        key = self.key if key is ... else key
        headers = ({"authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)) as session,
            session.request(method, self.url + path, headers=headers, **options) as response,
        ):
            yield response

    async def request(self, method, path, **options):
        async with self.open(method, path, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, body, *, headers=None, **options):
        """POST `body`: bytes as they are, anything else as JSON."""
        data = body if type(body) is bytes else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | (headers or {})
        return await self.request("POST", path, data=aiohttp.BytesPayload(data), headers=headers, **options)

    async def admin(self, method, path, body=None, **options):
        """`path` is whole: /admin/v1/load."""
        return await self.request(method, path, key=self.admin_key, json=body, **options)

    async def load(self):
        """The rows of /admin/v1/load, by endpoint."""
        reply = await self.admin("GET", "/admin/v1/load")
        assert reply.status == 200, reply
        return {row["endpoint"]: row for row in reply.json["data"]}

    async def metrics(self):
        reply = await self.admin("GET", "/metrics")
        assert reply.status == 200, reply
        return Metrics(reply.body.decode())

    def request_log(self):
        lines = [json.loads(line) for line in self.stdout().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line.get("event") == "request"]

    async def logged(self, reply):
        """The one log line of the request that got `reply`."""
        wanted = reply.headers["x-request-id"]
        (line,) = await eventually(lambda: [line for line in self.request_log() if wanted in line.values()], "its log")
        return line

    def wait_idle(self):
        """Wait until nothing is booked on any endpoint. A replica that has yet to find Redis again answers 503."""
        obstacles = []

        def answers():
            status, body = self._get("/admin/v1/load")
            assert status in (200, 503), f"/admin/v1/load answered {status}: {body}\n{self.stderr()}"
            if status == 503:
                obstacles[:] = [f"/admin/v1/load answered 503: {body}"]
                return False
            rows = json.loads(body)["data"]
            obstacles[:] = [row for row in rows if row["active_requests"] or row["prefill_tokens"]]
            return True

        wait_until(answers, obstacles)
        # For less than a lease, whose end would hide a booking that was never freed.
        wait_until(lambda: not obstacles or (answers() and not obstacles), obstacles, timeout=10)


class Gateways(contextlib.AbstractContextManager):
    """Starts gateways; at the end, checks that they left nothing booked and logged no traceback, and stops them."""

    def __init__(self, directory, redis_url):
        self._directory = Path(directory)
        self._redis_url = redis_url
        self._started = []
        self.check_idle = True  # for a test to turn off if it ends with Redis down

    def __call__(self, catalog=None, **options):
        return self.replicas(1, catalog, **options)[0]

    def replicas(self, count, catalog=None, *, env=None, **options):
        """Gateways that share their state. To add one later, pass `env=earlier.env`."""
        env = {"WARMGATE_REDIS_URL": self._redis_url, "WARMGATE_REDIS_PREFIX": fresh_prefix()} | (env or {})
        env = {"WARMGATE_REDIS_TIMEOUT": 20} | env  # unless a test freezes Redis, any delay is the machine's
        for _ in range(count):
            gateway = Gateway(self._directory / f"gateway{len(self._started)}", catalog, env=env, **options)
            self._started.append(gateway.start(wait=False))
        return [gateway.wait_ready() for gateway in self._started[-count:]]

    def __exit__(self, *_):
        running = [gateway for gateway in self._started if gateway.running]
        try:
            for gateway in running:
                if self.check_idle and gateway.admin_key:
                    gateway.wait_idle()
        finally:
            for gateway in running:
                gateway.signal(signal.SIGTERM)
            for gateway in running:
                with contextlib.suppress(Exception):
                    gateway.wait(10)
                gateway.kill()
        for gateway in self._started:
            logs = gateway.logs()
            assert "Traceback" not in logs, logs[max(0, logs.find("Traceback") - 300) :][:5000]
            # The gateway's own log gives an exception as a line with the place where it was raised.
            assert not (exceptions := [line for line in logs.splitlines() if '"where":' in line]), exceptions[:3]
