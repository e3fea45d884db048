"""Replicas, upstream processes and steady streamed traffic. FAULTS=long in the environment picks the long form."""

import asyncio
import collections
import json
import os
import random
import sys
import time
from dataclasses import dataclass

import aiohttp

from tests.faults.upstream import INPUT_TOKENS, WORD_SECONDS
from tests.support.pools import follow_up, prose, user
from tests.support.processes import Process, eventually, free_port

LONG = os.environ.get("FAULTS") == "long"
LEASE = 3
TENANTS = ("ant", "bee", "cat")
PER_TENANT = 8 if LONG else 2  # conversations on each replica
WORDS = 10
CHAT = "/v1/chat/completions"


def key_of(tenant):
    return f"dummy-key-of-{tenant}"


class UpstreamProcess(Process):
    def __init__(self, directory, seed=0, fault_share=0):
        self.port = free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self._starts = 0
        command = [sys.executable, "-u", "-m", "tests.faults.upstream", self.port, seed, fault_share]
        super().__init__(command, directory)

    def start(self):
        self._starts += 1
        return super().start()

    def wait_ready(self):
        self.wait_for(lambda: self.stdout().count("Running on") == self._starts, "the upstream to listen")


def catalog(origins, concurrency=10_000, timeouts=None, **model):
    """A token costs a millionth of a dollar."""
    endpoints = [{"name": f"e{n}", "url": f"{origin}/v1"} for n, origin in enumerate(origins)]
    terms = {"limits": {"concurrency": concurrency, "rpm": 1_000_000}, "budget": {"usd": 1000, "period": "total"}}
    return {
        "providers": [{"name": "p", "type": "openai_compatible", "endpoints": endpoints, "timeouts": timeouts or {}}],
        "models": [{"name": "chat", "targets": [{"provider": "p"}], "price": {"input": 1, "output": 1}} | model],
        "tenants": [{"name": name, "keys": [key_of(name)]} | terms for name in TENANTS],
    }


@dataclass(slots=True)
class Result:
    ending: str  # whole, abandoned, error event; or else what went wrong
    delay: float = 0  # beyond the upstream's own time
    endpoint: str = ""
    attempts: int = 0


async def stream(session, gateway, tenant, messages, words=WORDS, leave_after=None, on_output=None):
    body = {"model": "chat", "messages": messages, "stream": True, "user": str(words)}
    started, heard, last = time.monotonic(), 0, b""
    try:
        async with session.post(gateway.url + CHAT, json=body, headers={"x-api-key": key_of(tenant)}) as response:
            if response.status != 200:
                return Result(f"{response.status} {await response.text()}")
            async for line in response.content:
                last = line if line.startswith(b"data:") else last
                if b'"word "' in line:
                    heard += 1
                    if heard == 1 and on_output:
                        on_output()
                    if heard == leave_after:
                        response.close()
                        return Result("abandoned")
    except (aiohttp.ClientError, TimeoutError) as error:
        return Result(type(error).__name__)
    if last.strip() == b"data: [DONE]" and (heard == words or not words):
        ending = "whole"
    else:
        ending = "error event" if heard and b'"error"' in last and json.loads(last[5:])["error"] else f"cut at {last}"
    endpoint, attempts = response.headers["x-warmgate-endpoint"], int(response.headers["x-warmgate-attempts"])
    return Result(ending, time.monotonic() - started - words * WORD_SECONDS, endpoint, attempts)


def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_read=60))


class Traffic:
    """Clients that each hold one conversation after another through one replica, until the block ends.

    As a balancer would, they turn to another while theirs is in `draining`.
    """

    def __init__(self, replicas, *, per_tenant=PER_TENANT, abandon=0.0):
        self.replicas, self.draining = replicas, set()
        self.endings = collections.Counter()
        self.longest_delay = self.moves = self.failovers = 0
        self._per_tenant, self._abandon, self._stopping = per_tenant, abandon, False

    async def __aenter__(self):
        self._session = client()
        seats = [(replica, tenant) for replica in self.replicas for tenant in TENANTS] * self._per_tenant
        self._clients = [asyncio.create_task(self._talk(seed, *seat)) for seed, seat in enumerate(seats)]
        return self

    async def __aexit__(self, *_):
        self._stopping = True
        await asyncio.gather(*self._clients)
        await self._session.close()

    async def rounds(self, count):
        """Wait for each client to have made about this many more requests."""
        goal = self.endings.total() + count * len(self._clients)
        await eventually(lambda: self.endings.total() >= goal, "the traffic to go on", 60)

    async def _talk(self, seed, replica, tenant):
        dice = random.Random(seed)
        await asyncio.sleep(dice.random() * WORDS * WORD_SECONDS)
        while True:
            messages, warm_on = [user(prose(6000))], None
            for _ in range(dice.randint(3, 12)):
                if self._stopping:
                    return
                via = next(one for one in (replica, *self.replicas) if one not in self.draining)
                leave_after = dice.randint(1, WORDS - 1) if dice.random() < self._abandon else None
                result = await stream(self._session, via, tenant, messages, leave_after=leave_after)
                self.endings[result.ending] += 1
                self.longest_delay = max(self.longest_delay, result.delay)
                self.failovers += result.attempts > 1
                self.moves += bool(result.endpoint and warm_on and result.endpoint != warm_on)
                messages, warm_on = follow_up(messages), result.endpoint or warm_on

    def report(self, **more):
        figures = dict(self.endings) | {"moved": self.moves, "longest delay": f"{self.longest_delay:.2f} s"} | more
        print(", ".join(f"{name}: {value}" for name, value in figures.items()))

    def assert_unharmed(self):
        assert set(self.endings) == {"whole"}, self.endings
        assert self.moves == 0
        assert self.longest_delay <= 1 or not LONG  # the short form may share its machine


async def standing(gateway):
    """Over all tenants: the requests counted, their cost, the budgets' spend, and the money held, in millionths."""
    sums = collections.Counter()
    for tenant in TENANTS:
        reply = await gateway.admin("GET", f"/admin/v1/usage?tenant={tenant}")
        assert reply.status == 200, reply
        totals, (budget,) = reply.json["totals"], reply.json["budgets"]
        money = {"cost": totals["cost_usd"], "spent": budget["spent_usd"], "held": budget["held_usd"]}
        sums.update({"requests": totals["requests"]} | {name: round(float(usd) * 1e6) for name, usd in money.items()})
    return sums


def cost_of(requests):
    return requests * (INPUT_TOKENS + WORDS)


async def until_settled(replicas):
    """Every replica has Redis back and has written everything, and nothing is booked or held."""

    async def settled():
        for replica in replicas:
            metrics = await replica.metrics()
            assert (metrics.sum("warmgate_redis_up"), metrics.sum("warmgate_usage_waiting")) == (1, 0)
        rows = (await replicas[0].load()).values()
        assert not [row for row in rows if row["active_requests"] or row["prefill_tokens"]]
        sums = await standing(replicas[0])
        assert not sums["held"]
        return sums

    return await eventually(settled)


async def until_metric(replicas, name, value):
    async def reached():
        assert [(await replica.metrics()).sum(f"warmgate_{name}") for replica in replicas] == [value] * len(replicas)
        return True

    await eventually(reached, name)
