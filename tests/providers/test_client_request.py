import copy
import json
from collections import Counter

import pytest

from gateway.affinity.keys import derive
from providers import adaptation
from providers.adaptation import TargetSettings
from providers.client_request import needs
from providers.exchange import UpstreamOptions, obstacle, prepare
from providers.formats.common import json_parsing
from providers.formats.common.prompt import MEDIA_TOKENS, MEDIA_TYPES
from tests.providers.formats.samples import ASK, BIG, CONVERSIONS, UPSTREAMS, adapter, call
from tests.support.reading import read_call


def read(client, body):
    return read_call(client, json.dumps({"model": "m"} | body).encode())


def with_small_numbers(body):
    return json.loads(json.dumps(body).replace(str(BIG), "7"))


@pytest.fixture
def work(monkeypatch):
    """Counts parses of a body, and encodings."""
    counts = Counter()

    def counted(name, function):
        def run(*arguments):
            counts[name] += 1
            return function(*arguments)

        return run

    monkeypatch.setattr(json_parsing, "loads", counted("parses", json_parsing.loads))
    monkeypatch.setattr(adaptation, "_convert", counted("encodes", adaptation._convert))
    return counts


@pytest.mark.parametrize(("client", "upstream"), CONVERSIONS)
def test_a_converted_request_is_parsed_once_and_encoded_once(work, client, upstream):
    made, (type, model) = read(client, with_small_numbers(ASK[client])), UPSTREAMS[upstream]
    before = copy.deepcopy(made.body)
    target = TargetSettings((upstream,))
    for _endpoint in range(2):
        assert obstacle(made, target.model(adapter(type), model)) is None
    salted = UpstreamOptions(prompt_cache_key="k", cache_salt="s")
    first, _, again = (
        prepare(made, adapter(type), target.model(adapter(type), model), one)
        for one in (UpstreamOptions(), salted, UpstreamOptions())
    )
    assert work == {"parses": 1, "encodes": 1}
    assert (again.body, again.dropped, made.body) == (first.body, first.dropped, before)


def test_another_model_gets_an_encoding_of_its_own():
    made = read("chat", ASK["chat"])
    target, anthropic = TargetSettings(), adapter("anthropic")
    obstacle(made, target.model(anthropic, "first"))
    assert json.loads(prepare(made, anthropic, target.model(anthropic, "second")).body)["model"] == "second"


@pytest.mark.parametrize("number", [BIG, 2**64, -(2**63) - 1])
def test_an_integer_beyond_64_bits_survives_conversion(number):
    made = read("chat", json.loads(json.dumps(ASK["chat"]).replace(str(BIG), str(number))))
    anthropic = adapter("anthropic")
    assert b":%d}" % number in prepare(made, anthropic, TargetSettings().model(anthropic, "m")).body


@pytest.mark.parametrize("kind", MEDIA_TYPES)
def test_validation_keys_and_estimates_agree_on_what_is_media(kind):
    block = {"type": kind, MEDIA_TYPES[kind].sources[0]: {"data": "A" * 100_000}}
    body = {"messages": [{"role": "user", "content": [block]}]}
    made = call("chat", body)
    assert needs(made).required == {MEDIA_TYPES[kind].capability}
    for tokens in (derive(made, 1, "m").tokens, made.input_estimate(), derive(call("embeddings", body), 1, "m").tokens):
        assert MEDIA_TOKENS <= tokens < 2 * MEDIA_TOKENS
