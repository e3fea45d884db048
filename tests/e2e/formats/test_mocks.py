"""The mocks themselves, with no gateway: the makers' own libraries understand them, and they refuse bad requests."""

import json
from types import SimpleNamespace

import aiohttp
import anthropic
import botocore.session
import openai
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError

from tests.support.formats.base import THOUGHT
from tests.support.formats.bedrock import AWS_KEY_ID, AWS_SECRET, REGION, BedrockUpstream
from tests.support.formats.chat import ChatUpstream
from tests.support.formats.gemini import GeminiUpstream
from tests.support.formats.loops import CALLS, LOOPS, RESULTS, anthropic_client, openai_client
from tests.support.formats.messages import MessagesUpstream
from tests.support.formats.responses import ResponsesUpstream
from tests.support.pools import user
from tests.support.scripts import edited_stream
from tests.support.upstream import ANSWER, MODEL

KEY, OTHER_KEY = "dummy-one", "dummy-two"


def direct(mock, key=KEY):
    """A mock, in the place of a gateway."""
    options = {"api_key": key, "max_retries": 0, "default_headers": {"Connection": "close"}}
    return SimpleNamespace(url=mock.origin, sdk_options=lambda: options)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("loop", "make"), [("chat", ChatUpstream), ("responses", ResponsesUpstream), ("messages", MessagesUpstream)]
)
async def test_the_official_sdk_finishes_a_tool_loop(loop, make, stream):
    with make("vllm", keys=[KEY]) as mock:
        mock.calls, mock.thinks = CALLS, True
        assert await LOOPS[loop](direct(mock), MODEL, stream) == ANSWER
        assert (mock.last.prompt.results, mock.last.prompt.thoughts) == (RESULTS, [THOUGHT])


async def test_responses_state_belongs_to_one_key():
    with ResponsesUpstream(keys=[KEY, OTHER_KEY]) as mock:
        mock.thinks = True
        own, other = (openai_client(direct(mock, key)).responses for key in (KEY, OTHER_KEY))
        first = await own.create(model=MODEL, input="One")
        reference = {"type": "item_reference", "id": first.output[1].id}
        for state in ({"previous_response_id": first.id}, {"input": [first.output[0]]}, {"input": [reference]}):
            assert (await own.create(model=MODEL, **{"input": "Two"} | state)).output_text == ANSWER
            with pytest.raises((openai.BadRequestError, openai.NotFoundError)):
                await other.create(model=MODEL, **{"input": "Two"} | state)
        assert (await own.retrieve(first.id)).output_text == ANSWER
        await own.delete(first.id)
        with pytest.raises(openai.NotFoundError):
            await own.retrieve(first.id)


_MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
_USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}


async def test_messages_refuses_what_anthropic_refuses():
    forged = {"type": "thinking", "thinking": "Hm", "signature": "AAAA"}
    faults = {
        "non-whitespace": [user([{"type": "text", "text": ""}])],
        "maximum of 4": [user([_MARKED] * 5)],
        "unexpected `tool_use_id`": [user([{"type": "tool_result", "tool_use_id": "a"}])],
        "without `tool_result`": [user("Hi"), {"role": "assistant", "content": [_USE]}, user("Well?")],
        "match pattern": [user("Hi"), {"role": "assistant", "content": [_USE | {"id": "a:1"}]}],
        "Invalid `signature`": [user("Hi"), {"role": "assistant", "content": [forged]}, user("Well?")],
    }
    with MessagesUpstream(keys=[KEY]) as mock:
        client = anthropic_client(direct(mock))
        for wording, messages in faults.items():
            with pytest.raises(anthropic.BadRequestError, match=wording):
                await client.messages.create(model=MODEL, max_tokens=100, messages=messages)
        request = {"model": MODEL, "messages": [user([_MARKED])]}
        cold, warm = [(await client.messages.create(max_tokens=100, **request)).usage for _ in range(2)]
        assert cold.cache_creation_input_tokens == warm.cache_read_input_tokens > cold.cache_read_input_tokens == 0
        assert (await client.messages.count_tokens(**request)).input_tokens > 0
        assert [model.id async for model in client.models.list()] == [MODEL]


async def test_gemini_wants_its_own_signature_back():
    tools = [{"functionDeclarations": [{"name": "weather"}]}]
    question = {"role": "user", "parts": [{"text": "Hi"}]}
    answer = {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"output": "Mild"}}}]}

    async def generate(*contents, key=KEY, **fields):
        url, body = f"{mock.url}/models/{MODEL}:generateContent", {"contents": contents, "tools": tools} | fields
        async with aiohttp.request("POST", url, json=body, headers={"x-goog-api-key": key}) as response:
            return json.loads(await response.read())

    with GeminiUpstream(keys=[KEY, OTHER_KEY]) as mock:
        mock.calls = CALLS[:1]
        signed = (await generate(question))["candidates"][0]["content"]
        bare = signed | {"parts": [{"functionCall": signed["parts"][0]["functionCall"]}]}
        assert (await generate(question, signed, answer))["candidates"][0]["content"]["parts"] == [{"text": ANSWER}]
        assert "Corrupted" in (await generate(question, signed, answer, key=OTHER_KEY))["error"]["message"]
        assert "missing a thought_signature" in (await generate(question, bare, answer))["error"]["message"]
        assert "body.stream" in (await generate(question, stream=True))["error"]["message"]


def test_botocore_signs_for_bedrock_and_reads_its_streams(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    model, session = "anthropic.claude-mock-v1:0", botocore.session.Session()
    request = {"modelId": model, "messages": [user([{"text": "Hi"}])]}

    def client(secret):
        keys = {"aws_access_key_id": AWS_KEY_ID, "aws_secret_access_key": secret}
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return session.create_client("bedrock-runtime", REGION, endpoint_url=mock.url, config=config, **keys)

    with BedrockUpstream(models=[model]) as mock:
        bedrock = client(AWS_SECRET)
        deltas = [event.get("contentBlockDelta") for event in bedrock.converse_stream(**request)["stream"]]
        assert "".join(delta["delta"]["text"] for delta in deltas if delta) == ANSWER
        assert bedrock.converse(**request)["output"]["message"]["content"] == [{"text": ANSWER}]

        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": [user("Hi")]}
        invoke = {"modelId": model, "contentType": "application/json"}
        *_, last = bedrock.invoke_model_with_response_stream(**invoke, body=json.dumps(body))["body"]
        assert json.loads(last["chunk"]["bytes"]) == {"type": "message_stop"}
        with pytest.raises(ClientError, match="invalid beta flag"):
            bedrock.invoke_model(**invoke, body=json.dumps(body | {"anthropic_beta": ["unheard-of"]}))

        mock.script(edited_stream(lambda turn: [mock.error_event(turn.seen)]))
        with pytest.raises(EventStreamError, match="overloaded"):
            list(bedrock.converse_stream(**request)["stream"])
        with pytest.raises(ClientError, match="signature"):
            client("another-dummy-secret").converse(**request)
