"""Limits and budgets, through two replicas and one Redis."""

import asyncio
from collections import Counter

import openai
import pytest

from tests.support.pools import follow_up, prose, provider, user
from tests.support.processes import eventually
from tests.support.scripts import Gate, edited_stream, fail

REPLICAS = 2
TENANTS = {
    "free": {},
    "fifty": {"limits": {"rpm": 50}},
    "single": {"limits": {"concurrency": 1}},
    "pair": {"limits": {"concurrency": 2}},
    "headers": {"limits": {"rpm": 2, "tpm": 5000}},
    "tokens": {"limits": {"tpm": 1000}},
    "team": {
        "limits": {"rpm": 3},
        "keys": [
            "team",
            {"key": "team-slow", "limits": {"rpm": 1}},
            {"key": "team-narrow", "models": ["nothing"]},
            {"key": "team-expired", "expires_at": "2020-01-01"},
        ],
    },
}
CATALOG = {"tenants": [{"name": name, "keys": [name]} | fields for name, fields in TENANTS.items()]}


async def test_200_racing_requests_against_a_limit_of_50_admit_exactly_50(pool):
    replies = await asyncio.gather(*(pool.chat(via=n, key="fifty") for n in range(200)))
    assert Counter(reply.status for reply in replies) == {200: 50, 429: 150}
    assert pool.counts() == [50]
    refused = next(reply for reply in replies if reply.status == 429)
    assert refused.code == (429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 60


async def test_a_sequential_caller_at_concurrency_1_never_sees_a_429(pool):
    pool.upstream.script(*[None, None, fail(400, type="invalid_request_error")] * 50)
    statuses = [(await pool.chat(via=n, key="single", stream=n % 4 < 2)).status for n in range(150)]
    assert statuses == [200, 200, 400] * 50


async def test_concurrency_counts_both_replicas_and_a_caller_that_leaves_frees_its_slot(pool):
    gate = pool.upstream.always = Gate()
    tasks = [asyncio.create_task(pool.chat(via=n, key="pair")) for n in range(2)]
    await eventually(lambda: gate.arrived == 2)
    pool.upstream.always = None
    assert [(await pool.chat(via=n, key="pair")).code for n in range(2)] == [(429, "rate_limited")] * 2
    tasks[0].cancel()

    async def admitted():
        return (await pool.chat(via=1, key="pair")).status == 200

    await eventually(admitted)
    gate.release()
    assert (await tasks[1]).status == 200


async def test_rate_headers_are_sent_as_openai_sends_them(pool):
    first = await pool.chat(key="headers", max_tokens=1000, stream=True)
    assert {name: value for name, value in first.headers.items() if name.startswith("x-ratelimit")} == {
        "x-ratelimit-limit-requests": "2",
        "x-ratelimit-remaining-requests": "1",
        "x-ratelimit-reset-requests": "1m0s",
        "x-ratelimit-limit-tokens": "5000",
        "x-ratelimit-remaining-tokens": "3976",
        "x-ratelimit-reset-tokens": "1m0s",
    }
    await pool.chat(key="headers", via=1)
    with pytest.raises(openai.RateLimitError) as refused:
        await pool.gateway.openai("headers").chat.completions.create(**pool.body())
    assert refused.value.response.headers["x-ratelimit-remaining-requests"] == "0"


async def test_tokens_settle_to_the_real_number_and_what_can_never_fit_is_not_retryable(pool):
    assert [(await pool.chat(key="tokens", max_tokens=800)).status for _ in range(3)] == [200] * 3
    later = await pool.chat(key="tokens", max_tokens=950, via=1)
    assert later.code == (429, "rate_limited") and "retry-after" in later.headers
    never = await pool.chat([user(prose(5000))], key="tokens")
    assert (never.status, never.headers["x-should-retry"], "retry-after" in never.headers) == (429, "false", False)


async def test_a_key_has_limits_of_its_own_inside_its_tenants(pool):
    assert (await pool.chat(key="team-narrow")).code == (403, "model_not_allowed")
    assert (await pool.chat(key="team-expired")).code == (401, "invalid_api_key")
    keys = ["team-slow", "team-slow", "team", "team", "team"]
    replies = [await pool.chat(key=key, via=n) for n, key in enumerate(keys)]
    assert [reply.status for reply in replies] == [200, 429, 200, 200, 429]
    assert "this key" in replies[1].json["error"]["message"] and "this tenant" in replies[4].json["error"]["message"]


@pytest.mark.pool(
    provider([{"api_keys": [{"key": "sk-one", "limits": {"rpm": 3}}, {"key": "sk-two", "priority": 1}]}]),
    mode="fixed_order",
)
async def test_an_upstream_keys_limit_holds_across_replicas(pool):
    await asyncio.gather(*(pool.chat(via=n) for n in range(12)))
    assert Counter(seen.key for seen in pool.upstream.requests) == {"sk-one": 3, "sk-two": 9}


@pytest.mark.pool(provider([{"limits": {"rpm": 5}}]))
async def test_part_of_an_upstream_keys_rate_is_kept_for_its_warm_conversations(pool):
    messages = [user(prose())]
    await pool.chat(messages)
    assert [(await pool.chat(via=n)).status for n in range(4)] == [200, 200, 200, 429]
    assert (await pool.chat(follow_up(messages), via=1)).status == 200
    assert (await pool.chat(follow_up(follow_up(messages)))).code == (429, "all_overloaded")


def reporting(remaining):
    values = {"limit": "100", "remaining": str(remaining), "reset": "50s"}
    return edited_stream(
        lambda turn: turn.events(), headers={f"x-ratelimit-{n}-requests": v for n, v in values.items()}
    )


@pytest.mark.pool(provider([{}, {"priority": 1}]))
async def test_an_upstreams_own_rate_headers_are_heeded(pool):
    messages = [user(prose())]
    pool.upstream.script(reporting(50), reporting(5), reporting(0))
    served = []
    for n, turn in enumerate([None, messages, None, follow_up(messages), follow_up(follow_up(messages))]):
        served.append(pool.served(await pool.chat(turn, via=n, stream=True)))
        await pool.replicas[n % 2].load()  # what this replica has sent to Redis has arrived
    assert served == [0, 0, 1, 0, 1]
