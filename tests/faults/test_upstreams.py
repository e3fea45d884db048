"""Three upstreams hang, reset, close, truncate and die by a seed. The fourth is sound."""

import asyncio
import random

from tests.faults.rig import LONG, Traffic, UpstreamProcess, until_settled


async def test_a_request_without_output_succeeds_elsewhere_and_any_other_gets_an_error(
    start, own_redis, origin, stack, tmp_path
):
    unsound = [UpstreamProcess(tmp_path / str(seed), seed, 0.3) for seed in range(3)]
    for upstream in unsound:
        stack.callback(upstream.start().kill)
    origins = [*(upstream.origin for upstream in unsound), origin]
    terms = {"timeouts": {"first_output": 3, "idle": 3}, "mode": "load_balance", "max_attempts": 4}
    replicas = start(own_redis.url, origins=origins, **terms)
    dice = random.Random(0)
    for upstream in unsound:
        upstream.wait_ready()
    async with Traffic(replicas, per_tenant=8 if LONG else 4) as traffic:
        for _ in range(10 if LONG else 2):
            await traffic.rounds(3)
            victim = dice.choice(unsound)
            victim.kill()
            await traffic.rounds(1)
            await asyncio.to_thread(victim.start().wait_ready)
    sums = await until_settled(replicas)
    traffic.report(**{"failed over": traffic.failovers, "counted": sums["requests"]})
    assert set(traffic.endings) == {"whole", "error event"} and traffic.failovers
    assert sums["requests"] == traffic.endings.total()
