"""The engine with no HTTP on either side: a sink, a transport and interceptors of the test's own."""

import asyncio
import io
import json
import subprocess
import sys

import pytest

from gateway.catalog import schema
from gateway.catalog.compiler import compile_catalog
from gateway.catalog.live import LiveCatalog
from gateway.catalog.loading import Source
from gateway.endpoints.cooldowns import Cooldowns
from gateway.endpoints.slow_endpoints import SlowEndpoints
from gateway.engine.context import Arrival, Ending, ProxiedRequest
from gateway.engine.pipeline import Engine
from gateway.engine.queueing import Queues
from gateway.engine.services import Services
from gateway.errors import GatewayError
from gateway.state.contract import Options
from gateway.state.memory import MemoryState
from gateway.tenancy import charges
from providers.client_request import ClientRequest
from providers.formats.registry import DEFAULT_SURFACE
from tests.support.processes import ROOT

CATALOG = {
    "providers": [{"name": "p", "type": "openai_compatible", "endpoints": [{"name": "e", "url": "http://a.test/v1"}]}],
    "models": [{"name": "m", "targets": [{"provider": "p"}]}],
    "tenants": [{"name": "t", "keys": ["dummy-key"], "limits": {"concurrency": 1}}],
}


class Echo:
    """A transport whose upstream answers with the prompt's last message."""

    def __init__(self):
        self.prompts = []

    async def send(self, method, url, headers, body, connect, progress, keep):
        progress.connected = True
        self.prompts.append(prompt := json.loads(body)["messages"][-1]["content"])
        choice = {"index": 0, "message": {"role": "assistant", "content": prompt}, "finish_reason": "stop"}
        return Reply({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})


class Reply:
    status = 200

    def __init__(self, body):
        self.headers, self._body = {}, io.BytesIO(json.dumps(body).encode())

    async def read(self):
        return self._body.read()

    def close(self, linger=False):
        pass


class Sink:
    def __init__(self):
        self.headers, self.data, self.error = {}, None, None

    async def end(self, data, content_type):
        self.data = data

    async def fail(self, error):
        self.error = error


class Step:
    def __init__(self, intercept, applies=True):
        self.intercept, self.applies_to = intercept, lambda request: applies


def call(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return ClientRequest(DEFAULT_SURFACE, "chat/completions", json.dumps(body).encode(), body, False, {})


@pytest.fixture
def engine():
    state = MemoryState(Options())
    queues = Queues(LiveCatalog(Source(schema.Catalog.model_validate(CATALOG), {})))
    return Engine(Services(state, Echo(), {}, None, queues, Cooldowns(state.fleet), SlowEndpoints({})))


async def ask(engine, text):
    snapshot = compile_catalog(schema.Catalog.model_validate(CATALOG), {})
    arrival, sink, outcomes = Arrival.now("req"), Sink(), []
    (caller,) = snapshot.callers.values()
    engine.observers.append(outcomes.append)

    async def read():
        model, replica = snapshot.models["m"], engine.services.replica
        return ProxiedRequest.of(arrival, call(text), "m", model, caller, lambda: caller, snapshot, {}, replica)

    await engine.handle(arrival, sink, read())
    assert not any(engine.services.state.holdings()) and not engine.active
    (outcome,) = outcomes
    return sink, outcome


async def test_every_observer_gets_one_frozen_outcome_even_if_another_fails(engine):
    engine.observers.append(lambda outcome: 1 / 0)
    sink, outcome = await ask(engine, "Hello")
    assert json.loads(sink.data)["choices"][0]["message"]["content"] == "Hello"
    assert (outcome.status, outcome.endpoint, outcome.usage.output_tokens) == (200, "p/e", 3)
    with pytest.raises(AttributeError):
        outcome.status = 500


async def test_a_fault_in_charging_leaves_nothing_held_or_booked(engine, monkeypatch):
    monkeypatch.setattr(charges, "charge_for", lambda *_: 1 / 0)
    sink, outcome = await ask(engine, "Hello")
    assert (sink.error.code, outcome.status) == ("internal", 500)
    assert not any(engine.services.bookings.values())


async def test_a_reply_does_not_end_before_the_index_has_its_conversation(engine, monkeypatch):
    """Otherwise the next turn, through another replica, could look it up first."""
    written = asyncio.get_running_loop().create_future()
    monkeypatch.setattr(engine.services.state.tenants, "record", lambda *_: written)
    asking = asyncio.create_task(ask(engine, "Hello " * 1000))
    for _ in range(20):
        await asyncio.sleep(0)
    assert engine.services.transport.prompts and not asking.done()
    written.set_result(None)
    assert (await asking)[1].status == 200


async def test_an_interceptor_may_refuse(engine):
    async def refuse(request, sink, proceed):
        raise GatewayError("forbidden", "No.")

    engine.interceptors.append(Step(refuse))
    sink, outcome = await ask(engine, "Hello")
    assert (sink.error.code, outcome.status, outcome.usage) == ("forbidden", 403, None)
    assert not engine.services.transport.prompts


async def test_an_interceptor_may_answer_early(engine):
    async def answer(request, sink, proceed):
        return Ending(b"{}")

    engine.interceptors.append(Step(answer))
    sink, outcome = await ask(engine, "Hello")
    assert (sink.data, outcome.status, outcome.attempts) == (b"{}", 200, 0)


async def test_interceptors_rewrite_and_watch_from_the_outside_in(engine):
    seen = []

    def appending(word):
        async def intercept(request, sink, proceed):
            text = request.call.body["messages"][0]["content"]
            ending = await proceed(request.rewritten(call(f"{text} {word}")), sink)
            seen.append((word, b"Hello outer inner" in ending.data))
            return ending

        return intercept

    engine.interceptors += Step(appending("outer")), Step(appending("off"), applies=False), Step(appending("inner"))
    _, outcome = await ask(engine, "Hello")
    assert engine.services.transport.prompts == ["Hello outer inner"]
    assert seen == [("inner", True), ("outer", True)]
    assert (outcome.attempts, outcome.usage.input_tokens) == (1, 7)


def test_importing_the_engine_loads_no_http_library():
    code = "import sys, gateway.engine.pipeline, gateway.engine.selection; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
