"""JSON with very many values is cut at commas, and parses as it would in one call wherever the cuts are."""

import json

import msgspec
import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from providers.formats.common import json_parsing

STRINGS = st.text('a,:[]{}"\\é', max_size=6).map(json.dumps)
SPACES = st.sampled_from(["", "", " ", "\n  "])


def containers(values):
    """As text, so that an object can repeat a name."""
    spaced = st.tuples(SPACES, values, SPACES).map("".join)
    fields = st.tuples(st.sampled_from(['"a"', '"b"', '""']) | STRINGS, spaced).map(":".join)
    arrays, objects = (st.lists(items, max_size=4).map(",".join) for items in (spaced, fields))
    return arrays.map("[{}]".format) | objects.map("{{{}}}".format)


DOCUMENTS = containers(st.recursive(st.sampled_from(["null", "0", "-1.5e3"]) | STRINGS, containers)).map(str.encode)
WINDOWS = st.integers(2, 30)


def in_pieces(text, window, parse=orjson.loads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_parsing, "MANY_VALUES", -1)
        patch.setattr(json_parsing, "_WINDOW", window)
        return json_parsing.loads(text, parse)


def outcome(parse, *arguments):
    try:
        return repr(parse(*arguments))  # which shows the order of fields
    except ValueError:
        return "refused"


@given(DOCUMENTS, WINDOWS, st.sampled_from([orjson.loads, msgspec.json.decode]))
@example(b'{"a":1,"b":[2],"a":[3,4,5,6,7,8,{"a":9,"b":0}],"b":1}', 16, orjson.loads)
def test_valid_json(text, window, parse):
    assert repr(in_pieces(text, window, parse)) == repr(parse(text))


@settings(max_examples=300)
@given(DOCUMENTS, WINDOWS, st.integers(0, 999), st.integers(0, 2), st.text(',:[]{}"\\0', max_size=2))
def test_damaged_json(text, window, place, removed, added):
    place %= len(text) + 1
    damaged = text[:place] + added.encode() + text[place + removed :]
    assert outcome(in_pieces, damaged, window) == outcome(orjson.loads, damaged)


@pytest.mark.parametrize("text", [b"[" * 3000 + b"1,1", b"[" * 3000 + b"]" * 3000 + b",1"], ids=["open", "closed"])
def test_deep_nesting_is_refused(text):
    with pytest.raises(RecursionError):
        in_pieces(text, 9000)


def test_no_call_is_given_much_of_a_dense_text():
    lengths = []

    def parse(piece):
        lengths.append(len(piece))
        return orjson.loads(piece)

    text = orjson.dumps({"a": [{"b": list(range(400_000))}]})
    assert json_parsing.loads(text, parse) == orjson.loads(text)
    assert max(lengths) < len(text) / 10


def test_an_error_does_not_give_its_place_in_a_piece():
    with pytest.raises(orjson.JSONDecodeError) as raised:
        json_parsing.loads(b"[%b,]" % (b"1," * 400_000))
    assert raised.value.pos == 0


def test_nor_in_a_piece_with_a_long_string():
    with pytest.raises(msgspec.DecodeError, match=r"invalid character$"):
        json_parsing.loads(b'[%b"%b\n"]' % (b"1," * 400_000, b"a" * (9 << 20)))
