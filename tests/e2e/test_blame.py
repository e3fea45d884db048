"""Faults that look like another party's: one caller's bad request must not cost the others their endpoints."""

import pytest

from tests.support.pools import provider
from tests.support.scripts import fail, reply, stream
from tests.support.upstream import DONE, OPENING, event

REPLICAS = 2


@pytest.mark.pool(provider(3))
async def test_a_request_that_every_endpoint_fails_cools_none_until_they_keep_failing(pool):
    for upstream in pool.upstreams:
        upstream.always = fail(500, "The chat template failed.")
    for _ in range(3):  # as an SDK would
        assert (await pool.chat()).code == (502, "upstream_error")
    assert await pool.load("cooling_seconds") == [0, 0, 0]
    for _ in range(2):
        await pool.chat()
    assert all(await pool.load("cooling_seconds"))


@pytest.mark.pool(provider(2), mode="fixed_order")
async def test_a_500_cools_its_endpoint_once_another_serves_the_request(pool):
    pool.upstream.script(fail(500))
    assert [pool.served(await pool.chat(via=n)) for n in range(2)] == [1, 1]
    assert pool.counts() == [1, 2]


async def test_a_request_too_large_for_a_key_is_told_so_and_locks_nobody_out(pool):
    pool.upstream.script(fail(429, "Request too large for m: Limit 30000, Requested 90000.", "rate_limit_exceeded"))
    refused = await pool.chat()
    assert (refused.status, refused.headers["x-should-retry"]) == (429, "false")
    assert "Requested 90000" in refused.json["error"]["message"]
    assert (await pool.chat()).status == 200


@pytest.mark.pool(provider(2), mode="fixed_order")
@pytest.mark.parametrize(
    ("script", "streamed"),
    [
        (reply({"choices": [{"finish_reason": "error", "error": {"code": 502, "message": "Gone."}}]}), False),
        (stream(OPENING, DONE), True),
    ],
)
async def test_a_200_with_no_answer_in_it_fails_over(pool, script, streamed):
    pool.upstream.script(script)
    assert pool.served(await pool.chat(stream=streamed)) == 1


async def test_a_batch_of_prompts_cut_after_its_first_answer_is_an_error(pool):
    pool.upstream.script(stream(event({"choices": [{"index": 0, "text": "a", "finish_reason": "stop"}]})))
    cut = await pool.gateway.post("/v1/completions", {"model": pool.model, "prompt": ["a", "b"], "stream": True})
    assert cut.events[-1]["error"]["code"] == "upstream_error"


@pytest.mark.parametrize("fields", [{"Model": "other"}, {"messages": [{}] * 50_001}], ids=["model", "messages"])
async def test_a_body_that_could_mislead_or_stall_is_refused(pool, fields):
    assert (await pool.gateway.post("/v1/chat/completions", pool.body() | fields)).code == (400, "bad_request")
    assert pool.counts() == [0]


@pytest.mark.pool(provider(type="openrouter"))
async def test_openrouter_is_told_the_session_and_the_upstreams_id_is_logged(pool):
    pool.upstream.always = reply({"choices": [{"message": {"content": "a"}}]}, headers={"x-request-id": "up-1"})
    replies = [await pool.chat(session_id=session) for session in "aab"]
    first, same, other = (seen.headers["x-session-id"] for seen in pool.upstream.requests)
    assert first == same != other
    assert (await pool.gateway.logged(replies[0]))["upstream_request_id"] == "up-1"
