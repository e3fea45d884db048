"""Other tests are only as strict as the mock upstream, and only as real as the Redis servers."""

import openai
import pytest
import redis

from tests.support import scripts
from tests.support.pools import follow_up, prose, user
from tests.support.processes import eventually
from tests.support.upstream import ANSWER, MODEL


@pytest.fixture
async def direct(upstreams):
    upstream = upstreams(keys=["right"])
    async with openai.AsyncOpenAI(base_url=upstream.url, api_key="right", max_retries=0) as client:
        yield upstream, client


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"model": "other"}, 404),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401),
        ({"extra_body": {"session_id": "s"}}, 400),
        ({"stream_options": {"include_usage": True}}, 400),
    ],
)
async def test_the_mock_refuses_what_openai_refuses(direct, change, status):
    with pytest.raises(openai.APIStatusError) as caught:
        await direct[1].chat.completions.create(**{"model": MODEL, "messages": [user("Hi")]} | change)
    assert caught.value.status_code == status


async def test_the_mock_streams_usage_only_when_asked_and_caches_prefixes(direct):
    create, first = direct[1].chat.completions.create, [user(prose())]
    chunks = [chunk async for chunk in await create(model=MODEL, messages=first, stream=True)]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
    assert not any(chunk.usage for chunk in chunks)
    usage = (await create(model=MODEL, messages=follow_up(first))).usage
    assert 0.9 * usage.prompt_tokens < usage.prompt_tokens_details.cached_tokens < usage.prompt_tokens


async def test_the_mock_reads_forms(direct):
    upstream, client = direct
    await client.audio.transcriptions.create(model=MODEL, file=("a.wav", b"\x00\xff\r\n\r\n\n"))
    assert upstream.last.body == {"model": MODEL, "file": b"\x00\xff\r\n\r\n\n"}


async def test_the_mock_notices_a_client_that_leaves(direct):
    upstream, client = direct
    upstream.script(scripts.interrupted(2, scripts.hang))
    async with await client.chat.completions.create(model=MODEL, messages=[user("Hi")], stream=True) as chunks:
        await anext(chunks)
    await eventually(lambda: upstream.last.cancelled)


def test_a_frozen_redis_keeps_its_data_and_a_restarted_one_does_not(own_redis):
    own_redis.call("SET", "kept", "yes")
    own_redis.freeze()
    with pytest.raises(redis.TimeoutError), own_redis.client(socket_timeout=0.05) as client:
        client.ping()
    own_redis.thaw()
    assert own_redis.call("GET", "kept") == "yes"
    assert own_redis.restart().call("GET", "kept") is None


def test_the_cluster_has_three_shards(redis_cluster):
    with redis_cluster.client() as client:
        assert len({client.get_node_from_key(f"key{index}").port for index in range(30)}) == 3
