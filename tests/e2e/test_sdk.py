"""The official OpenAI SDK, unchanged, on every route and onto every provider type that speaks its format."""

import base64

import openai
import pytest

from tests.support.pools import follow_up, prose, provider, user
from tests.support.processes import eventually
from tests.support.upstream import ANSWER, MODEL, SPEECH, VECTOR

# The SDK marks some routes as deprecated; apps still call them.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TYPES = ["openai", "azure", "deepseek", "openrouter", "vllm", "sglang", "llamacpp", "ollama", "openai_compatible"]
PROVIDERS = {name: provider(type=name) for name in TYPES} | {
    "azure-dated": provider([{"api_version": "2024-10-21"}], "azure"),
    "ollama-keyless": provider([{"api_key": None}], "ollama", upstream={"keys": []}),
}
every_type = pytest.mark.parametrize(
    "_", [pytest.param(name, marks=pytest.mark.pool(spec)) for name, spec in PROVIDERS.items()]
)
# Bytes that a careless reader of forms would take for framing or for text.
AUDIO = b'RIFF\r\n--\r\nContent-Disposition: form-data; name="model"\r\n\r\nother\r\n' + SPEECH


@every_type
async def test_chat(pool, _):
    create = pool.gateway.openai().chat.completions.create
    messages = [user(prose())]

    whole = await create(model=pool.model, messages=messages)
    assert whole.choices[0].message.content == ANSWER
    assert whole.usage.prompt_tokens == pool.upstream.last.usage["prompt_tokens"]

    chunks = [chunk async for chunk in await create(model=pool.model, messages=follow_up(messages), stream=True)]
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == ANSWER
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert not any(chunk.usage for chunk in chunks)

    counted = await create(model=pool.model, messages=messages, stream=True, stream_options={"include_usage": True})
    assert [chunk async for chunk in counted][-1].usage.prompt_tokens == whole.usage.prompt_tokens
    assert [seen.model for seen in pool.upstream.requests] == [MODEL] * 3

    async def tokens_are_counted():
        metrics = await pool.gateway.metrics()
        for kind in ("input", "cached", "output"):
            counted = metrics.sum("warmgate_tokens_total", kind=kind, model=pool.model)
            assert counted == pool.upstream.reported[f"{kind}_tokens"] > 0
        return True

    await eventually(tokens_are_counted, timeout=10)


@every_type
async def test_completions(pool, _):
    create = pool.gateway.openai().completions.create
    assert (await create(model=pool.model, prompt="Once")).choices[0].text == ANSWER
    chunks = await create(model=pool.model, prompt=[[1, 2], [3]], stream=True)
    assert "".join([chunk.choices[0].text async for chunk in chunks]) == ANSWER
    assert pool.upstream.last.body["prompt"] == [[1, 2], [3]]


@every_type
async def test_embeddings(pool, _):
    create = pool.gateway.openai().embeddings.create
    assert [item.embedding for item in (await create(model=pool.model, input=["a", "b"])).data] == [VECTOR] * 2
    assert (await create(model=pool.model, input="a", encoding_format="float")).data[0].embedding == VECTOR


@every_type
async def test_audio_and_images(pool, _):
    client = pool.gateway.openai()
    heard = await client.audio.transcriptions.create(model=pool.model, file=("talk.wav", AUDIO), language="fr")
    assert heard.text == ANSWER
    assert pool.upstream.last.body == {"model": MODEL, "language": "fr", "file": AUDIO}

    spoken = await client.audio.speech.create(model=pool.model, voice="alloy", input="Hello")
    assert (spoken.content, spoken.response.headers["content-type"]) == (SPEECH, "audio/mpeg")

    drawn = await client.images.generate(model=pool.model, prompt="A gate")
    assert base64.b64decode(drawn.data[0].b64_json) == SPEECH


async def test_other_routes_that_name_a_model(pool):
    client = pool.gateway.openai()
    assert (
        await client.audio.translations.create(model=pool.model, file=("a.wav", AUDIO), response_format="text")
        == ANSWER
    )
    assert (await client.images.edit(model=pool.model, image=("a.png", AUDIO), prompt="Warmer")).data
    assert pool.upstream.last.body["image"] == AUDIO
    assert (await client.moderations.create(model=pool.model, input="Fine")).results[0].flagged is False
    ranked = await client.post("/rerank", body={"model": pool.model, "query": "q", "documents": ["a"]}, cast_to=object)
    assert ranked["results"] == [{"index": 0, "relevance_score": 1}]


async def test_models(pool):
    client = pool.gateway.openai()
    assert pool.model in [model.id async for model in client.models.list()]
    model = await client.models.retrieve(pool.model)
    assert (model.id, model.object, type(model.created), type(model.owned_by)) == (pool.model, "model", int, str)
    with pytest.raises(openai.NotFoundError) as caught:
        await client.models.retrieve("absent")
    assert caught.value.code == "model_not_found"


async def test_a_base_url_without_v1(pool):
    client = pool.gateway.openai(path="")
    assert (await client.chat.completions.create(**pool.body())).choices[0].message.content == ANSWER
    assert (await client.completions.create(model=pool.model, prompt="Once")).choices[0].text == ANSWER
    assert (await client.embeddings.create(model=pool.model, input="a")).data[0].embedding == VECTOR
    assert (await client.audio.speech.create(model=pool.model, voice="alloy", input="Hi")).content == SPEECH
    assert (await client.models.retrieve(pool.model)).id == pool.model


async def test_the_azure_client(pool):
    client = openai.AsyncAzureOpenAI(
        azure_endpoint=pool.gateway.url, api_version="2024-10-21", **pool.gateway.sdk_options()
    )
    chunks = await client.chat.completions.create(**pool.body(stream=True))
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == ANSWER
    assert (await client.embeddings.create(model=pool.model, input="a")).data[0].embedding == VECTOR
    assert (await client.audio.transcriptions.create(model=pool.model, file=("a.wav", AUDIO))).text == ANSWER
    assert [seen.query for seen in pool.upstream.requests] == [{}] * 3


@pytest.mark.parametrize("in_body", [{}, {"model": "ignored"}])
async def test_an_azure_path_names_the_model(pool, in_body):
    path = f"/openai/deployments/{pool.model}/chat/completions?api-version=2024-10-21"
    reply = await pool.gateway.post(path, {"messages": [user("Hi")]} | in_body)
    assert (reply.status, reply.text, pool.upstream.last.model) == (200, ANSWER, MODEL)


async def test_the_sdk_sees_the_request_id(pool):
    raw = await pool.gateway.openai().chat.completions.with_raw_response.create(**pool.body())
    assert raw.request_id == raw.headers["x-request-id"] != ""
