"""Requests whose conversion could take far more work or memory than their size suggests."""

import json

import pytest

from providers.formats.common import decoding, piecewise, reasoning_tokens, schemas
from providers.formats.common.ir import InvalidRequest, NotConvertible
from providers.formats.common.reply_events import MAX_ECHOED_BYTES
from providers.formats.gemini import fields
from tests.providers.adaptation.test_refused_requests import CHAT_ONLY, QWEN, messages, responses
from tests.providers.formats.samples import USER
from tests.support.formats.direct import exchange_for

EMOJI = "😀"


def test_a_long_data_url_with_no_data_is_refused():
    with pytest.raises(NotConvertible):
        decoding.media("image", "data:" + "a" * 1_000_000, "image")


def test_a_data_url_may_have_parameters():
    image = decoding.media("image", f"data:image/png;name={'a' * 1000}.png;base64,AAAA", "image")
    assert (image.mime, image.data) == ("image/png", "AAAA")


def test_a_definition_is_read_once_however_many_options_refer_to_it():
    base = {"properties": {"a": {"type": "string"}, "b": {}}, "required": ["a", "b"]}
    options = [{"$ref": "#/$defs/base"} for _ in range(1000)] + [{"$ref": "#/$defs/alias", "required": ["a"]}]
    definitions = {"base": base, "alias": {"$ref": "#/$defs/base"}}
    plain = schemas.with_plain_root({"anyOf": options, "$defs": definitions})
    assert (plain["properties"], plain["required"]) == (base["properties"], ["a"])
    assert plain["description"] == "Use one of these sets of properties: a, b."


def test_a_namespace_has_a_cap_on_its_name():
    def convert(name):
        namespace = {"type": "namespace", "name": name, "tools": [{"type": "function", "name": "f"}]}
        return exchange_for(*responses(tools=[namespace]), QWEN, **CHAT_ONLY)

    assert len(json.loads(convert("n" * 1024).body)["tools"]) == 1
    with pytest.raises(InvalidRequest, match="at most 1,024 characters"):
        convert("n" * 1025)


def test_a_gemini_field_has_a_cap_on_its_name():
    assert fields.read({f"cached{'_' * 240}content": 1}) == {"cachedContent": 1}
    with pytest.raises(InvalidRequest, match="at most 256 characters"):
        fields.read({"_a" * 129: 1})


@pytest.mark.parametrize(("length", "is_repeated"), [(1 << 20, True), (MAX_ECHOED_BYTES, False)])
def test_a_reply_leaves_out_a_setting_that_is_too_long_to_repeat(length, is_repeated):
    text = "i" * length
    request = responses(USER | {"content": "a" * MAX_ECHOED_BYTES}, instructions=text, metadata={"a": "b"})
    exchange = exchange_for(*request, QWEN, **CHAT_ONLY)
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    reply = json.loads(exchange.read(json.dumps({"choices": [choice]}).encode()).body)
    assert text.encode() in exchange.body
    assert (reply["instructions"], reply["metadata"]) == (text if is_repeated else None, {"a": "b"})


@pytest.mark.parametrize(
    "block",
    [{"type": "text", "text": EMOJI}, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": "a" * 400 + EMOJI}}],
)
def test_a_conversion_builds_no_wide_text_past_the_cap(block, monkeypatch):
    monkeypatch.setattr(piecewise, "LONG", 100)
    monkeypatch.setattr(piecewise, "MAX_WIDE_CHARACTERS", 250)
    answer = {"role": "assistant", "content": [{"type": "text", "text": "a" * 400}, block]}
    with pytest.raises(InvalidRequest, match="at most 250 characters"):
        exchange_for(*messages(USER, answer, USER), QWEN, **CHAT_ONLY)


@pytest.mark.parametrize(("data", "is_read"), [("a" * 100, True), ("", False)])
def test_a_reasoning_token_of_very_many_entries_is_read_only_if_they_hold_something(data, is_read):
    signed = [(reasoning_tokens.ReasoningSignature("messages", data, "thinking", "id"), 'He said "a".')] * 5000
    assert reasoning_tokens.unpack(reasoning_tokens.pack(signed)) == (signed if is_read else [])
