"""The cache doctor and the request records, through two replicas."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.support import scripts
from tests.support.gateways import IN_PROCESS
from tests.support.pools import UPSTREAM_KEY, Pool, follow_up, prose, provider, user
from tests.support.processes import eventually
from tests.support.requests import system

REPLICAS = 2
KEY, NARROW_KEY = "dummy-key-of-acme-0123456789", "dummy-key-of-narrow-0123456789"
CATALOG = {
    "tenants": [{"name": "acme", "keys": [KEY]}, {"name": "narrow", "keys": [NARROW_KEY], "models": ["nothing"]}]
}
PRICE = {"input": 1000, "cached_input": 100, "output": 0}


async def record_of(pool, reply, via=1):
    """Asked for once, straight after the reply."""
    path = f"/admin/v1/requests/{reply.headers['x-request-id']}"
    found = await pool.replicas[via % len(pool.replicas)].admin("GET", path)
    assert found.status == 200, found
    return found.json


async def turn(pool, messages, via=0, **options):
    """Send through one replica, and read the record through the other."""
    return await record_of(pool, await pool.chat(messages, via=via, **options), via + 1)


async def reason(pool, messages, via=0, **options):
    return (await turn(pool, messages, via, **options))["cache"]["miss_reason"]


async def read_until(pool, path, is_complete):
    async def read():
        reply = await pool.replicas[-1].admin("GET", f"/admin/v1{path}")
        assert reply.status == 200, reply
        return is_complete(reply.json) and reply.json

    return await eventually(read, path)


def tool(name):
    return {"type": "function", "function": {"name": name, "description": "Does a thing."}}


@pytest.mark.pool(provider(endpoints=2), price=PRICE)
async def test_a_first_turn_is_first_seen_and_a_long_second_one_is_a_hit(pool):
    opening = [user(prose())]
    first = await turn(pool, opening)
    assert first["cache"]["miss_reason"] == "first_seen" and first["cache"]["lost_usd"] == 0
    second = await turn(pool, follow_up(opening, prose(20_000)), via=1, stream=True)
    cache, upstream = second["cache"], pool.upstreams[pool.endpoints.index(second["endpoint"])]
    assert (cache["miss_reason"], cache["result"], cache["previous"]["id"]) == (None, "hit", first["id"])
    assert cache["cached_tokens"] == upstream.last.cached_tokens == pytest.approx(cache["predicted_tokens"], rel=0.1)
    assert [(one["rank"], one["matched"], one["chosen"]) for one in second["candidates"]] == [
        (1, "prefix", True),
        (2, "none", False),
    ]
    timings = second["timings"]
    assert 0 < timings["routing_ms"] <= timings["ttft_ms"] <= timings["duration_ms"]
    assert second["cost_usd"] > 0 and second["saved_usd"] > 0
    for secret in (opening[0]["content"][:7], KEY, UPSTREAM_KEY):
        assert secret not in json.dumps([first, second])


@pytest.mark.parametrize("session", [{}, {"session_id": "s1"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("part", ["tools", "system", "message"])
async def test_a_changed_prefix_is_found_and_placed(pool, part, session):
    messages = follow_up([system("Be brief."), user(prose(200))], prose())
    await turn(pool, follow_up(messages), tools=[tool("a")], **session)
    if part != "tools":
        messages[0 if part == "system" else 3]["content"] = prose(100)
    tools = [tool("b" if part == "tools" else "a")]
    cache = (await turn(pool, follow_up(follow_up(messages), prose()), via=1, tools=tools, **session))["cache"]
    assert cache["miss_reason"] == "prefix_changed"
    assert cache["changed"] == {"part": part, "message": 3 if part == "message" else None}


@pytest.mark.parametrize("session", [None, "one", "each"])
async def test_a_timestamp_is_found_on_unrelated_one_turn_requests(pool, session):
    rules, records = prose(8000), []
    for number in range(5):
        named = {"session_id": f"s{number if session == 'each' else ''}"} if session else {}
        messages = [system(f"It is {9**number} s past nine. {rules}"), user(prose(100))]
        records.append(await turn(pool, messages, via=number, **named))
    assert [one["cache"]["miss_reason"] for one in records] == ["first_seen", *["prefix_changed"] * 4]
    assert records[-1]["cache"]["lost_tokens"] == pytest.approx(2000, rel=0.15)
    report = await read_until(pool, f"/doctor?model={pool.model}", lambda report: report["totals"]["requests"] == 5)
    assert report["advice"][0]["finding"].startswith("The system prompt changes on every turn")


async def test_shuffled_tools_are_found_on_unrelated_requests(pool):
    tools = [{"type": "function", "function": {"name": name, "description": prose(900)}} for name in "abcd"]
    await turn(pool, [user(prose(100))], tools=tools)
    cache = (await turn(pool, [user(prose(100))], via=1, tools=tools[::-1]))["cache"]
    assert (cache["miss_reason"], cache["changed"]["part"], cache["previous"]) == ("prefix_changed", "tools", None)


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{new}", "first_seen"), ("{new}{short}", "first_seen"), ("{short}{new}", "first_seen"), ("{long}{stamp}", None)],
)
async def test_system_prompts_that_lose_nothing_are_not_blamed(pool, template, expected):
    fixed = {"short": prose(1000), "long": prose(8000)}
    for number in range(2):
        text = template.format(new=prose(8000), stamp=number, **fixed)
        cache = (await turn(pool, [system(text), user(prose(100))], via=number))["cache"]
    assert (cache["miss_reason"], cache["lost_tokens"]) == (expected, 0)


@pytest.mark.pool(provider(cache_ttl=0.2))
async def test_expired(pool):
    await turn(pool, opening := [user(prose())])
    await asyncio.sleep(0.25)
    pool.upstream.empty_cache()
    assert await reason(pool, follow_up(opening), via=1) == "expired"


async def test_a_hit_on_the_system_prompt_does_not_hide_an_evicted_conversation(pool):
    shared = system(prose(40_000))
    await turn(pool, opening := [shared, user(prose(4000))])
    pool.upstream.empty_cache()
    assert await reason(pool, [shared, user("Hello")]) == "evicted"
    record = await turn(pool, follow_up(opening), via=1)
    assert record["cache"]["cached_tokens"] > 0.9 * record["usage"]["input_tokens"]
    assert record["cache"]["miss_reason"] == "evicted"
    assert record["cache"]["lost_tokens"] == pytest.approx(1000, rel=0.1)


@pytest.mark.pool(provider(endpoints=[{"max_concurrency": 1}, {"max_concurrency": 1}]))
async def test_moved_for_load(pool):
    home = pool.endpoints.index((await turn(pool, opening := [user(prose())]))["endpoint"])
    async with pool.busy(1, pin=home):
        assert await reason(pool, follow_up(opening), via=1) == "moved_for_load"


@pytest.mark.pool(provider(endpoints=2), mode="load_balance")
async def test_load_balancing_loses_caches_too(pool):
    home = pool.endpoints.index((await turn(pool, opening := [user(prose())]))["endpoint"])
    async with pool.busy(1, pin=home):
        cache = (await turn(pool, follow_up(opening), via=1))["cache"]
    assert (cache["miss_reason"], cache["predicted_tokens"]) == ("moved_for_load", None)


@pytest.mark.pool(provider(endpoints=2), mode="fixed_order")
async def test_moved_by_a_failure_and_by_the_cooldown_after_it(pool):
    one, other = [user(prose())], [user(prose())]
    for opening in (one, other):
        await turn(pool, opening)
    pool.upstream.script(scripts.rate_limited(60))
    record = await turn(pool, follow_up(one), via=1)
    assert record["cache"]["miss_reason"] == "moved_by_failure"
    assert [attempt["endpoint"] for attempt in record["attempts"]] == pool.endpoints
    assert [attempt["failure"] and attempt["failure"]["kind"] for attempt in record["attempts"]] == ["rate", None]
    record = await turn(pool, follow_up(other))
    assert (record["cache"]["miss_reason"], len(record["attempts"])) == ("moved_by_failure", 1)
    assert [candidate["cooling"] for candidate in record["candidates"]] == [True, False]


@pytest.mark.pool(provider(type="openai"))
async def test_below_minimum(pool):
    assert await reason(pool, opening := [user(prose(2000))]) == "below_minimum"
    pool.upstream.empty_cache()
    assert await reason(pool, follow_up(opening, prose()), via=1) == "below_minimum"


async def test_unknown_when_the_upstream_reports_nothing(pool):
    async def silent(turn):
        document = turn.document()
        del document["usage"]["prompt_tokens_details"]
        return await scripts.reply(document)(turn)

    pool.upstream.always = silent
    cache = (await turn(pool, [user(prose())]))["cache"]
    assert (cache["miss_reason"], cache["cached_tokens"]) == ("unknown", None)


async def test_a_server_that_leaves_out_a_count_of_zero_is_diagnosed_after_its_first_hit(pool):
    async def slim(turn):
        document = turn.document()
        if not document["usage"]["prompt_tokens_details"]["cached_tokens"]:
            document["usage"]["prompt_tokens_details"] = None
        return await scripts.reply(document)(turn)

    pool.upstream.always = slim
    assert await reason(pool, opening := [user(prose())]) == "unknown"
    assert await reason(pool, follow_up(opening)) is None
    assert await reason(pool, [system("It is nine."), *follow_up(follow_up(opening))]) == "prefix_changed"


@pytest.mark.pool(price=PRICE)
async def test_a_timestamp_in_the_system_prompt_becomes_advice_with_its_cost(pool):
    history, records = [user(prose())], []
    for minute in range(5):
        records.append(await turn(pool, [system(f"It is 09:0{minute}."), *history], via=minute))
        history = follow_up(history)
    path = f"/doctor?model={pool.model}&tenant=acme"
    report = await read_until(pool, path, lambda report: report["totals"]["requests"] == 5)
    lost = sum(record["usage"]["input_tokens"] for record in records[:-1])
    (row,), (advice,) = report["data"], report["advice"]
    assert (row["lost_tokens"], row["lost_usd"]) == (lost, pytest.approx(lost * 900 / 1e6))
    assert row["reasons"]["prefix_changed"]["requests"] == 4
    assert advice["finding"] == f"The system prompt changes on every turn; this cost ${row['lost_usd']:.2f} today."

    def run(*flags):
        command = [sys.executable, "-m", "gateway", "doctor", "--url", pool.gateway.url, "--model", pool.model, *flags]
        env = {"WARMGATE_ADMIN_KEY": pool.gateway.admin_key}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    table, as_json = await asyncio.gather(asyncio.to_thread(run), asyncio.to_thread(run, "--json"))
    assert advice["finding"] in table and "4 prefix_changed, 1 first_seen" in table
    assert json.loads(as_json) == report


async def test_search_and_paging(pool):
    served = [(await turn(pool, [user(prose())], via=number))["id"] for number in range(5)]
    pool.upstream.script(scripts.fail(400))
    failed = (await turn(pool, [user(prose())]))["id"]

    async def search(query):
        page = await read_until(pool, f"/requests?model={pool.model}&{query}", bool)
        return [record["id"] for record in page["data"]], page["next_cursor"]

    ids, cursor = await search("miss_reason=first_seen&limit=3")
    await turn(pool, [user(prose())])
    assert (ids, await search(f"status=200&limit=2&cursor={cursor}")) == (served[:1:-1], (served[1::-1], None))
    for query in ("status=400", "status=4xx", f"status=error&tenant=acme&endpoint={pool.endpoints[0]}"):
        assert await search(query) == ([failed], None)
    assert await search("tenant=acm") == await search("miss_reason=none") == ([], None)


async def test_refusals_are_recorded_for_known_tenants_only(pool):
    stranger = await pool.chat(key="dummy-wrong-key")
    record = await turn(pool, None, key=NARROW_KEY)
    assert (record["tenant"], record["status"], record["code"]) == ("narrow", 403, "model_not_allowed")
    assert (record["cache"]["result"], record["attempts"], record["routing"]) == (None, [], None)
    found = await pool.gateway.admin("GET", f"/admin/v1/requests/{stranger.headers['x-request-id']}")
    assert found.code == (404, "not_found")


async def test_bad_queries_and_keys_are_refused(pool):
    for path in ("requests?limit=0", "requests?cursor=x", "requests?status=x", "doctor?days=8", "overview?range=1"):
        assert (await pool.gateway.admin("GET", f"/admin/v1/{path}")).code == (400, "bad_request")
    for path in ("requests", "requests/req_1", "doctor", "overview"):
        assert (await pool.gateway.get(f"/admin/v1/{path}")).code == (401, "invalid_api_key")


@pytest.mark.parametrize("store", ["cluster", "memory"])
async def test_the_overview_sums_every_replica(store, gateways, request):
    url = IN_PROCESS if store == "memory" else await asyncio.to_thread(request.getfixturevalue, "cluster_url")
    pool = Pool("chat", price=PRICE, max_attempts=1)
    with pool.upstream:
        pool.replicas = gateways.replicas(1 + (store != "memory"), pool.catalog(), env={"WARMGATE_REDIS_URL": url})
        await asyncio.gather(*(pool.chat([user(prose())], via=number, stream=True) for number in range(60)))
        pool.upstream.script(scripts.fail(400), scripts.fail(500))
        assert [(await pool.chat(via=number)).status for number in range(2)] == [400, 502]
    for name, points in (("1h", 360), ("24h", 144), ("7d", 168)):
        overview = await read_until(pool, f"/overview?range={name}", lambda found: found["totals"]["requests"] == 62)
        totals, reported = overview["totals"], pool.upstream.reported
        assert (totals["errors"], totals["refused"], totals["input_tokens"]) == (1, 1, reported["input_tokens"])
        assert totals["cost_usd"] == pytest.approx(reported["input_tokens"] / 1000)
        assert 0 < totals["ttft_ms"]["p50"] <= totals["ttft_ms"]["p99"]
        assert (len(overview["data"]), sum(point["requests"] for point in overview["data"])) == (points, 62)
