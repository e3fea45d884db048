"""Requests go back to where their prompt is cached, whichever replica they come through.

First turns are steered to each endpoint in turn, so that no lucky hash can pass for memory.
"""

import asyncio
import json

import pytest

from tests.support import scripts
from tests.support.pools import follow_up, prose, provider, user
from tests.support.processes import eventually

REPLICAS = 2
pytestmark = pytest.mark.pool(provider(3))


def system(content):
    return {"role": "system", "content": content}


def name():
    return prose(8).strip()


async def assert_follows(pool, kind, make):
    """`make()` gives the arguments of a first and a second request; the second must follow the first."""
    for home in range(len(pool.endpoints)):
        first, second = make()
        assert pool.served(await pool.chat(**first, on=home, via=home)) == home
        reply = await pool.chat(**second, via=home + 1)
        assert (pool.served(reply), reply.affinity) == (home, kind)


def field(field_name):
    return pytest.param(lambda value: {field_name: value}, id=field_name)


def header(header_name):
    return pytest.param(lambda value: {"headers": {header_name: value}}, id=header_name)


def twice(carry):
    value = name()
    return carry(value), carry(value)


@pytest.mark.parametrize(
    "carry", [field("cacheAffinityKey"), field("cache_affinity_key"), header("x-warmgate-affinity-key")]
)
async def test_an_explicit_key(pool, carry):
    await assert_follows(pool, "explicit", lambda: twice(carry))


@pytest.mark.parametrize(
    "carry",
    [
        *map(field, ["sessionId", "session_id", "conversationId", "conversation_id", "prompt_cache_key"]),
        *map(header, ["session-id", "thread-id", "x-claude-code-session-id", "x-session-affinity", "X-Session-Id"]),
        header("X-OpenWebUI-Chat-Id"),
        pytest.param(lambda value: {"metadata": {"user_id": json.dumps({"session_id": value})}}, id="metadata"),
    ],
)
async def test_a_session_key(pool, carry):
    await assert_follows(pool, "session", lambda: twice(carry))


async def test_a_key_is_trimmed_and_a_blank_one_is_absent(pool):
    await pool.chat(session_id="  padded\n", on=2)
    assert (await pool.chat(sessionId="padded", via=1)).affinity == "session"
    assert [(await pool.chat(session_id=" ", cache_affinity_key="")).affinity for _ in range(2)] == ["none"] * 2


async def test_explicit_beats_session_which_beats_prefix(pool):
    opening = [user(prose(400))]
    await pool.chat([user(prose(400))], cache_affinity_key="e", on=0)
    await pool.chat([user(prose(400))], session_id="s1", on=1)
    await pool.chat([user(prose(400))], session_id="s2", on=1)
    await pool.chat(opening, on=2)
    reply = await pool.chat(follow_up(opening), session_id="s1", via=1)
    assert (pool.served(reply), reply.affinity) == (1, "session")
    reply = await pool.chat(follow_up(opening), session_id="s2", cache_affinity_key="e", via=1)
    assert (pool.served(reply), reply.affinity) == (0, "explicit")


def next_turn():
    first = [user(prose(100))]
    return {"messages": first}, {"messages": follow_up(first)}


def many_turns_later():
    first = later = [user(prose(100))]
    for _ in range(40):
        later = follow_up(later, prose(100))
    return {"messages": first}, {"messages": later}


def new_question_on_a_document():
    document = prose(20_000)
    return ({"messages": [user(f"{document} {question}")]} for question in ("Who wrote it?", "When?"))


def new_session_on_a_system_prompt():
    prompt = system(prose(8000))
    return ({"messages": [prompt, user(prose(80))], "session_id": name()} for _ in range(2))


def string_then_text_block():
    text = prose(100)
    block = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
    return {"messages": [user(text)]}, {"messages": follow_up([user([block])])}


def keys_in_another_order():
    text = prose(100)
    return {"messages": [user(text)]}, {"messages": follow_up([{"content": text, "role": "user"}])}


def other_sampling():
    first = [user(prose(100))]
    return {"messages": first, "temperature": 0}, {"messages": first, "temperature": 1, "stream": True}


def callers_own_hashes():
    hashes = [name() for _ in range(3)]
    second = {"messages": follow_up([user(prose(100))]), "message_hashes": hashes}
    return {"messages": [user(prose(100))], "messageHashes": hashes[:1]}, second


@pytest.mark.parametrize(
    "make",
    [
        next_turn,
        many_turns_later,
        string_then_text_block,
        keys_in_another_order,
        other_sampling,
        callers_own_hashes,
    ],
)
async def test_a_prompt_prefix(pool, make):
    await assert_follows(pool, "prefix", make)


@pytest.mark.parametrize("make", [new_question_on_a_document, new_session_on_a_system_prompt])
async def test_a_shared_opening(pool, make):
    for via in range(6):
        first, second = make()
        home = pool.served(await pool.chat(**first, via=via))
        reply = await pool.chat(**second, via=via + 1)
        assert (pool.served(reply), reply.affinity) == (home, "prefix")


async def test_the_longest_prefix_wins(pool):
    opening = [user(prose())]
    longer = follow_up(opening, prose())
    await pool.chat(longer, on=1)
    await pool.chat(opening, on=0)
    assert pool.served(await pool.chat(follow_up(longer), via=1)) == 1


async def test_other_tools_make_another_prefix(pool):
    messages = [user(prose())]
    tools = [[{"type": "function", "function": {"name": tool}}] for tool in ("read", "write", "read")]
    assert [(await pool.chat(messages, tools=each)).affinity for each in tools] == ["none", "none", "prefix"]


async def test_a_plain_prompt_has_prefixes_and_an_embedding_has_none(pool):
    first, second = pool.replicas
    text = prose(10_000)
    await first.post("/v1/completions", {"model": pool.model, "prompt": text} | pool.upstreams[2].steering)
    await first.load()
    reply = await second.post("/v1/completions", {"model": pool.model, "prompt": text + "and more"})
    assert (pool.served(reply), reply.affinity) == (2, "prefix")
    for gateway in pool.replicas:
        assert (await gateway.post("/v1/embeddings", {"model": pool.model, "input": text})).affinity == "none"


async def test_a_burst_that_shares_a_new_prefix_goes_to_one_place(pool):
    gate, opening = scripts.Gate(), [user(prose(20_000))]
    for upstream in pool.upstreams:
        upstream.always = gate
    turns = [follow_up(opening, question) for question in ("Who?", "When?", "Where?")]
    tasks = [asyncio.create_task(pool.chat(messages, stream=True)) for messages in turns]
    await eventually(lambda: gate.arrived == 3)
    gate.release()
    await asyncio.gather(*tasks)
    assert sorted(pool.counts()) == [0, 0, 3]


async def test_interleaved_conversations_reuse_the_upstreams_own_caches(pool):
    client_of = [gateway.openai() for gateway in pool.replicas]

    async def converse(index):
        messages, previous = [user(prose(4000))], None
        for turn in range(4):
            usage = (await client_of[(index + turn) % 2].chat.completions.create(**pool.body(messages))).usage
            assert not previous or usage.prompt_tokens_details.cached_tokens >= 0.9 * previous
            messages, previous = follow_up(messages, prose(1000)), usage.prompt_tokens

    await asyncio.gather(*(converse(index) for index in range(9)))
    assert sorted(pool.counts())[1] > 0


async def test_redis_sees_hashes_and_never_text(pool, redis_server):
    secret = name() + "-private"
    await pool.chat([user(secret * 300)], session_id=secret, cache_affinity_key=secret)
    with redis_server.client() as client:
        keys = client.keys(f"*{pool.gateway.env['WARMGATE_REDIS_PREFIX']}*")
        stored = b"".join(key + (client.dump(key) or b"") for key in keys)
    assert keys and secret.encode() not in stored


LONG_LIFE = {
    "cache_control": lambda text: {
        "messages": [user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": "1h"}}])]
    },
    "prompt_cache_options": lambda text: {"messages": [user(text)], "prompt_cache_options": {"ttl": "30m"}},
    "prompt_cache_retention": lambda text: {"messages": [user(text)], "prompt_cache_retention": "24h"},
    "nothing": lambda text: {"messages": [user(text)]},
}


@pytest.mark.pool(provider(3, cache_ttl=1))
async def test_affinity_lasts_as_long_as_the_cache_that_was_asked_for(pool):
    texts = {way: prose() for way in LONG_LIFE}
    for way, ask in LONG_LIFE.items():
        assert (await pool.chat(**ask(texts[way]), session_id=way, on=1)).status == 200
    await asyncio.sleep(2.2)  # looking would renew the entries, so this cannot be polled for
    for way, text in texts.items():
        by_session, by_prefix = await pool.chat(session_id=way, via=1), await pool.chat(follow_up([user(text)]), via=1)
        if way == "nothing":
            assert (by_session.affinity, by_prefix.affinity) == ("none", "none")
        else:
            assert (by_session.affinity, by_prefix.affinity) == ("session", "prefix"), way
            assert (pool.served(by_session), pool.served(by_prefix)) == (1, 1), way


async def test_a_binding_survives_failures_that_are_not_its_own(pool):
    async def still_home():
        replies = [await pool.chat(session_id="bound", via=via) for via in (0, 1)]
        return [(pool.served(reply), reply.affinity) for reply in replies] == [(0, "session")] * 2

    await pool.chat(session_id="bound", on=0)
    pool.upstreams[1].always = scripts.fail(500)
    assert (await pool.chat(on=1)).status == 502
    assert await still_home()

    pool.upstream.script(scripts.fail(400, type="invalid_request_error"))
    assert (await pool.chat(session_id="bound")).status == 400
    assert await still_home()

    # Its own endpoint falters and recovers while the session is away.
    pool.upstream.script(scripts.rate_limited(0.2))
    assert (await pool.chat(on=0)).status != 200

    async def recovered():
        return (await pool.chat(on=0)).status == 200 and not (await pool.load("cooling_seconds"))[0]

    await eventually(recovered)
    assert await still_home()


@pytest.mark.pool(provider(4))
@pytest.mark.parametrize("sessions", ["none", "own", "one_cache_key_for_all"])
async def test_conversations_on_one_system_prompt_spread_out_and_then_stay_put(pool, sessions):
    prompt, gate = system(prose(16_000)), scripts.Gate()
    openings = [[prompt, user(prose(400))] for _ in range(200)]
    fields = [
        {"none": {}, "own": {"session_id": name()}, "one_cache_key_for_all": {"prompt_cache_key": "app"}}[sessions]
        for _ in openings
    ]
    for upstream in pool.upstreams:
        upstream.always = scripts.interrupted(2, gate)
    tasks = []
    for index, messages in enumerate(openings):
        tasks.append(asyncio.create_task(pool.chat(messages, via=index, stream=True, **fields[index])))
        if index % 10 == 9:
            await eventually(lambda: gate.arrived == len(tasks))
    gate.release()
    homes = [pool.served(reply) for reply in await asyncio.gather(*tasks)]
    assert min(pool.counts()) >= 30, pool.counts()

    await pool.until_idle()
    again = []
    for first in range(0, len(openings), 4):
        turns = (
            pool.chat(follow_up(openings[i]), via=i + 1, stream=True, **fields[i]) for i in range(first, first + 4)
        )
        again += await asyncio.gather(*turns)
    assert [pool.served(reply) for reply in again] == homes
