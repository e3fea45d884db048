"""Reply headers, metrics and the request log say what happened, and give away no prompt and no secret."""

import asyncio
import json

import pytest

from tests.support import scripts
from tests.support.pools import UPSTREAM_KEY, follow_up, prose, provider, user
from tests.support.processes import eventually
from tests.support.upstream import ANSWER, OPENING, chunk, error_body, event

TENANT_KEY = "dummy-key-of-acme"
CATALOG = {"tenants": [{"name": "acme", "keys": [TENANT_KEY]}]}
URL_SECRET = "sk-dummy-secret-in-the-url"


@pytest.mark.parametrize("streamed", [False, True])
async def test_reply_headers(pool, streamed):
    opening = [user(prose())]
    first, second = [await pool.chat(messages, stream=streamed) for messages in (opening, follow_up(opening))]
    assert (first.endpoint, first.attempts, first.affinity) == (pool.endpoints[0], 1, "none")
    assert (second.endpoint, second.attempts, second.affinity) == (pool.endpoints[0], 1, "prefix")
    assert first.headers["x-request-id"] != second.headers["x-request-id"]


@pytest.mark.pool(provider(2), mode="fixed_order")
async def test_metrics_count_what_happened(pool):
    before = await pool.gateway.metrics()
    opening = [user(prose())]
    await pool.chat(opening, stream=True)
    await pool.chat(follow_up(opening))
    pool.upstream.script(scripts.fail(500))
    await pool.chat(stream=True)
    reported = pool.upstreams[0].reported + pool.upstreams[1].reported

    async def counted():
        after = await pool.gateway.metrics()

        def grown(name, **labels):
            return after.sum(name, **labels) - before.sum(name, **labels)

        assert grown("warmgate_requests_total") == 3
        assert grown("warmgate_failovers_total") == 1
        assert grown("warmgate_ttft_seconds_count") == 2
        assert grown("warmgate_redis_seconds_count") >= 3
        for kind in ("input", "cached", "output"):
            assert grown("warmgate_tokens_total", kind=kind) == reported[f"{kind}_tokens"] > 0
        return True

    await eventually(counted, timeout=10)


async def test_metrics_show_affinity_outcomes_and_bookings(pool):
    opening = [user(prose())]
    await pool.chat(opening, session_id="s")
    await pool.chat(follow_up(opening))
    await pool.chat(session_id="s")
    await pool.until_idle()
    samples = [s for s in (await pool.gateway.metrics()).samples if s.name == "warmgate_affinity_total"]
    for outcome in ("none", "prefix", "session"):
        assert sum(s.value for s in samples if {pool.model, outcome} <= set(s.labels.values())) == 1
    async with pool.busy(3):
        assert (await pool.gateway.metrics()).sum("warmgate_bookings") == 3
    await pool.until_idle()
    assert (await pool.gateway.metrics()).sum("warmgate_bookings") == 0


async def test_callers_cannot_invent_label_values(pool):
    await pool.chat(model="invented-model")
    await pool.chat(key="invented-key")
    await pool.chat(session_id="invented-session", headers={"x-warmgate-pin": "invented/pin"})
    await pool.gateway.post("/v1/invented-route", pool.body())
    await pool.gateway.logged(await pool.chat())
    assert "invented" not in (await pool.gateway.metrics()).text


async def test_each_request_logs_one_line_however_it_ends(pool):
    await pool.gateway.logged(await pool.chat())
    before = len(pool.gateway.request_log())
    pool.upstream.script(None, None, scripts.fail(400), scripts.truncated(3), scripts.hang)
    replies = [await pool.chat(stream=streamed) for streamed in (False, True, False, True)]
    abandoned = asyncio.create_task(pool.chat())
    await eventually(lambda: pool.counts() == [6])
    abandoned.cancel()
    replies += [await pool.chat(key="wrong"), await pool.chat(model='a"\n{"event":"request"}')]
    await pool.gateway.get("/readyz")

    lines = [await pool.gateway.logged(reply) for reply in replies]
    assert [line["status"] for line in lines] == [200, 200, 400, 502, 401, 400]
    assert all(value in lines[0].values() for value in ("acme", pool.model, pool.endpoints[0]))
    await eventually(lambda: len(pool.gateway.request_log()) == before + 7, timeout=10)


async def test_no_prompt_reply_or_key_is_logged(pool):
    private = "a-private-remark"
    pool.upstream.script(None, scripts.fail(400, f"Invalid: {private}"), scripts.fail(500, f"Choked on {private}"))
    replies = [await pool.chat([user(private)], session_id=private, stream=True) for _ in range(3)]
    replies += [
        await pool.chat(key=private),
        await pool.gateway.post("/v1/chat/completions", b'{"messages": "%b' % private.encode()),
        await pool.gateway.post(f"/v1/chat/completions?key={private}", pool.body()),
    ]
    for reply in replies:
        await pool.gateway.logged(reply)
    for text in (private, ANSWER, TENANT_KEY, UPSTREAM_KEY, pool.gateway.admin_key):
        assert text not in pool.gateway.logs()


def echo(answer):
    """An upstream whose error quotes every credential that it was sent."""

    async def script(turn):
        return await answer(f"No such thing: {turn.request.url} {json.dumps(dict(turn.seen.headers))}")(turn)

    return script


def echo_status(status):
    return echo(lambda words: scripts.fail(status, words, headers={"x-debug": words, "location": words}))


LEAKS = {
    **{str(status): echo_status(status) for status in (302, 400, 401, 404, 429, 500)},
    "404 in plain text": echo(lambda words: scripts.reply(words.encode(), 404, {"content-type": "text/plain"})),
    "200": echo(lambda words: scripts.reply(error_body(words))),
    "before output": echo(lambda words: scripts.stream(OPENING, event(error_body(words)))),
    "after output": echo(lambda words: scripts.stream(chunk({"content": "Hi"}), 0.02, event(error_body(words)))),
    "reset": scripts.reset,
    "not listening": None,
}
SECRET_SITE = provider(
    [{"url": f"{{origin}}/{URL_SECRET}-1/v1?key={URL_SECRET}-2", "headers": {"x-token": f"{URL_SECRET}-3"}}],
    upstream={"base_path": f"/{URL_SECRET}-1/v1"},
)


@pytest.mark.pool(SECRET_SITE)
@pytest.mark.parametrize("script", LEAKS.values(), ids=list(LEAKS))
async def test_an_upstreams_credentials_appear_nowhere(pool, script):
    assert (await pool.chat()).status == 200
    assert pool.upstream.last.query == {"key": f"{URL_SECRET}-2"}
    pool.upstream.always = script
    if script is None:
        pool.upstream.stop()
    reply = await pool.chat(stream=True)
    assert reply.status != 200 or "error" in reply.events[-1]
    await pool.gateway.logged(reply)
    shown = [reply, await pool.gateway.load(), (await pool.gateway.metrics()).text, pool.gateway.logs()]
    for secret in (URL_SECRET, UPSTREAM_KEY):
        assert not [place for place in shown if secret in str(place)]
