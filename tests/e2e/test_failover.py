"""An upstream that fails before real output costs the caller nothing, and every replica learns of it."""

import asyncio
import time
from email.utils import formatdate

import pytest

from tests.support import scripts
from tests.support.pools import UPSTREAM_KEY, provider
from tests.support.processes import eventually
from tests.support.scripts import fail, reply, stream
from tests.support.upstream import ANSWER, DONE, MODEL, OPENING, chunk, error_body, event

REPLICAS = 2
pytestmark = pytest.mark.pool(provider(2), mode="fixed_order")
QUOTA = error_body("You exceeded your current quota.", "insufficient_quota", "insufficient_quota")


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=list(table))


async def cooling(pool, *indexes):
    """The seconds left for each endpoint, once those named are cooling."""

    async def shown():
        seconds = await pool.load("cooling_seconds")
        return all(seconds[index] for index in indexes) and seconds

    return await eventually(shown, "a cooldown", timeout=10)


REFUSALS = {
    **{str(status): fail(status) for status in (401, 403, 408, 429, 500, 502, 503, 529)},
    "unknown model": fail(404, "The model `mock-model` does not exist.", "model_not_found"),
    "unknown route": reply({"detail": "Not Found"}, 404),
    "html from a proxy": reply(b"<html>Bad gateway</html>", 502, {"content-type": "text/html"}),
    "error in a 200": reply(error_body("Provider returned error", 502, "server_error")),
    "empty 200": reply(b""),
    "reset": scripts.reset,
    "closed": scripts.close,
}


@cases("script", REFUSALS)
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_the_next_endpoint_serves(pool, script, streamed):
    pool.upstream.always = script
    answer = await pool.chat(stream=streamed)
    assert (pool.served(answer), answer.attempts, answer.text) == (1, 2, ANSWER)
    assert pool.upstreams[1].last.raw == pool.upstreams[0].last.raw


async def test_the_next_endpoint_serves_when_nothing_listens(pool):
    pool.upstream.stop()
    answer = await pool.chat()
    assert (pool.served(answer), answer.attempts) == (1, 2)


async def test_a_reply_cut_short_is_never_passed_on(pool):
    pool.upstream.always = stream(b'{"choices": [', 0.02, scripts.close, headers={"content-type": "application/json"})
    assert pool.served(await pool.chat()) == 1


async def test_a_form_fails_over_whole(pool):
    pool.upstream.always = fail(503)
    audio = bytes(range(256)) * 2000
    assert (await pool.gateway.openai().audio.transcriptions.create(model=pool.model, file=("a.wav", audio))).text
    assert pool.upstreams[1].last.body["file"] == audio


BEFORE_OUTPUT = {
    "quota error": stream(OPENING, 0.02, event(QUOTA)),
    "error, then done": stream(OPENING + event(error_body("Engine died", 500, "InternalServerError")) + DONE),
    "flat error": stream(OPENING, event({"object": "error", "message": "Aborted", "code": 503})),
    "error as a finish reason": stream(b": PROCESSING\n\n", OPENING, chunk(finish="error")),
    "error after a filter chunk": stream(chunk(prompt_filter_results=[]), OPENING, 0.02, event(QUOTA)),
    "not JSON": stream(OPENING, b"data: <html>\n\n"),
    "ends": stream(OPENING),
    "reset": stream(OPENING, 0.02, scripts.reset),
}


@cases("script", BEFORE_OUTPUT)
async def test_a_stream_that_only_opened_fails_over_and_the_client_sees_one_opening(pool, script):
    pool.upstream.always = script
    answer = await pool.chat(stream=True)
    assert (pool.served(answer), answer.text, answer.events[-1]) == (1, ANSWER, "[DONE]")
    assert (answer.body.count(b'"role"'), answer.body.count(b"error")) == (1, 0)


@pytest.mark.pool(provider(4), mode="fixed_order", max_attempts=2)
async def test_attempts_are_bounded(pool):
    for upstream in pool.upstreams:
        upstream.always = fail(500)
    answer = await pool.chat()
    assert (answer.code, answer.attempts, pool.counts()) == ((502, "upstream_error"), 2, [1, 1, 0, 0])


async def test_an_upstreams_401_is_not_the_callers_fault(pool):
    for upstream in pool.upstreams:
        upstream.keys = ["rotated"]
    answer = await pool.chat()
    assert (answer.code, pool.counts()) == ((502, "upstream_error"), [1, 1])
    assert UPSTREAM_KEY.encode() not in answer.body


async def test_a_cooldown_is_shared_and_one_probe_ends_it(pool):
    pool.upstream.script(fail(500))
    assert (await pool.chat()).attempts == 2
    await cooling(pool, 0)
    answer = await pool.chat(via=1)
    assert (pool.served(answer), answer.attempts) == (1, 1)

    probe = scripts.Gate()
    pool.upstream.script(probe)

    async def cooled():
        return not (await pool.load("cooling_seconds"))[0]

    await eventually(cooled)
    tasks = [asyncio.create_task(pool.chat(via=index)) for index in range(10)]
    await eventually(lambda: probe.arrived + sum(task.done() for task in tasks) == 10)
    probe.release()
    assert sorted(pool.served(answer) for answer in await asyncio.gather(*tasks)) == [0] + [1] * 9
    await pool.until_idle()
    async with pool.busy(4):
        assert await pool.load() == [4, 0]


async def test_when_all_are_cooling_after_errors_the_best_is_tried_anyway(pool):
    for upstream in pool.upstreams:
        upstream.always = fail(503)
    assert (await pool.chat()).code == (502, "upstream_error")
    await cooling(pool, 0, 1)
    for upstream in pool.upstreams:
        upstream.always = None
    assert (await pool.chat(via=1)).status == 200


WAITS = {
    "seconds": lambda seconds: {"retry-after": str(seconds)},
    "milliseconds": lambda seconds: {"retry-after-ms": str(seconds * 1000), "retry-after": "1"},
    "date": lambda seconds: {"retry-after": formatdate(time.time() + seconds, usegmt=True)},
}


@cases("wait", WAITS)
async def test_when_all_said_to_wait_the_caller_is_told_how_long_and_none_is_contacted(pool, wait):
    began = time.monotonic()
    for upstream, seconds in zip(pool.upstreams, (40, 12), strict=True):
        upstream.always = fail(429, headers=wait(seconds))
    answers = [await pool.chat()]
    await cooling(pool, 0, 1)
    answers += [await pool.chat(via=via) for via in (0, 1)]
    for answer in answers:
        assert answer.code == (429, "all_overloaded")
        assert 11 - (time.monotonic() - began) <= int(answer.headers["retry-after"]) <= 12
    assert pool.counts() == [1, 1]


NO_CREDIT = {
    "402": fail(402, "Insufficient Balance", type="unknown_error"),
    "400": fail(400, "Your credit balance is too low to access the API.", type="invalid_request_error"),
    "429": reply(QUOTA, 429),
    "200": reply(QUOTA),
}


@cases("script", NO_CREDIT)
async def test_exhausted_credit_fails_over_and_cools_for_long(pool, script):
    pool.upstream.always = script
    assert pool.served(await pool.chat()) == 1
    assert (await cooling(pool, 0))[0] > 50
    assert (await pool.chat(via=1)).attempts == 1


BAD_REQUESTS = {
    "400": (400, error_body("Too long.", "context_length_exceeded", param="messages")),
    "400 that quotes the caller": (400, error_body("Invalid value: 'insufficient balance'.", "invalid_value")),
    "403 from moderation": (403, error_body("Your input was flagged by moderation.", 403)),
    "413": (413, error_body("Request too large.")),
    "422": (422, error_body("Input should be a number.")),
}


@cases("refusal", BAD_REQUESTS)
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_refusal_of_the_request_passes_through_and_cools_nothing(pool, refusal, streamed):
    status, body = refusal
    pool.upstream.script(reply(body, status))
    answer = await pool.chat(stream=streamed)
    assert (answer.status, answer.json, answer.attempts, pool.counts()) == (status, body, 1, [1, 0])
    await pool.until_idle()
    assert not any(await pool.load("cooling_seconds"))
    assert pool.served(await pool.chat()) == 0


@pytest.mark.pool(provider([{"api_keys": ["key-first", "key-second"]}], "openai"), mode="fixed_order")
@cases("script", {"revoked": fail(401), "limited": scripts.rate_limited(60), "spent": reply(QUOTA, 429)})
async def test_a_bad_key_is_set_aside_and_its_endpoint_is_not(pool, script):
    pool.upstream.script(script)
    assert (await pool.chat()).status == 200
    await pool.until_idle()
    assert (await pool.chat(via=1)).status == 200
    assert [seen.key for seen in pool.upstream.requests] == ["key-first", "key-second", "key-second"]


OTHER_MODEL = provider(target={"model": "other"}, upstream={"models": ["other"]})


@pytest.mark.pool(provider(), OTHER_MODEL, provider(), mode="fixed_order")
async def test_embeddings_fail_over_only_to_the_same_model(pool):
    body = {"model": pool.model, "input": "a"}
    pool.upstream.always = fail(500)
    assert pool.served(await pool.gateway.post("/v1/embeddings", body)) == 2
    pool.upstreams[2].always = fail(500)
    assert (await pool.gateway.post("/v1/embeddings", body)).code == (502, "upstream_error")
    assert pool.counts()[1] == 0
    assert pool.served(await pool.chat()) == 1


@pytest.mark.pool(provider(), OTHER_MODEL, mode="fixed_order", mix_embedding_models=True)
async def test_embeddings_fail_over_to_another_model_if_the_file_says_so(pool):
    pool.upstream.always = fail(500)
    assert pool.served(await pool.gateway.post("/v1/embeddings", {"model": pool.model, "input": "a"})) == 1
    assert [upstream.last.model for upstream in pool.upstreams] == [MODEL, "other"]


@cases("death", {"closed": scripts.close, "reset": scripts.reset})
async def test_a_pooled_connection_that_died_is_replaced_and_cools_nothing(pool, death):
    pool.upstream.script(None, death)
    assert [pool.served(await pool.chat()) for _ in range(2)] == [0, 0]
    warm, stale, fresh = (seen.connection for seen in pool.upstream.requests)
    assert warm == stale != fresh
    await pool.until_idle()
    assert not any(await pool.load("cooling_seconds"))


async def test_the_retry_takes_a_fresh_connection_and_happens_once(pool):
    async with pool.busy(5):
        pass
    pooled = {seen.connection for seen in pool.upstream.requests}
    pool.upstream.always = scripts.close
    assert pool.served(await pool.chat()) == 1
    assert [seen.connection in pooled for seen in pool.upstream.requests[5:]] == [True, False]


async def test_an_upstream_that_restarted_while_idle_is_served_at_once(pool):
    assert pool.served(await pool.chat()) == 0
    pool.upstream.stop()
    pool.upstream.start()
    assert pool.served(await pool.chat()) == 0
