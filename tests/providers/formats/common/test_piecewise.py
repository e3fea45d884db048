"""Each function gives what its single call would, wherever the pieces are cut."""

import base64
import json
import re
import sys
from functools import partial

import msgspec
import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from providers.formats.common import json_checks, json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest

TEXTS = st.text('a:"\\\n\x00ué缓😀', max_size=40)
SCALARS = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e9, 1e9) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))
PARSERS = (orjson.loads, msgspec.json.decode)


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piecewise, "LONG", 26)  # the longest number
        patch.setattr(piecewise, "PIECE", 5)
        patch.setattr(piecewise, "_MANY_ITEMS", 3)
        patch.setattr(json_checks, "_CHUNK", 7)
        yield


@given(VALUES, st.booleans(), st.sampled_from([None, 1]))
@example(["a" * shift + "😀" * 9 + "\\" * 9 for shift in range(12)] + [2**70], True, None)
def test_parsing(value, escapes, indent):
    raw = b" " + json.dumps({"value": value}, ensure_ascii=escapes, indent=indent).encode()
    for parse in PARSERS:
        assert json_parsing.loads(raw, parse) == parse(raw)


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize(
    "value",
    [b'"%b\xff"', b'"\\ud800%b"', b'"%b\\ud800"', b'"%b\\udc00"', b'"%b\n"', b'["%b",]', b'["%b", "\xff"]', b'"%b"} {'],
)
def test_invalid_json_is_refused_in_whichever_piece_it_is(value, parse):
    with pytest.raises(ValueError):
        json_parsing.loads(b'{"value": %b}' % (value % (b"1" * 400)), parse)


def test_a_long_value_is_not_read_again_for_very_many_levels():
    def nested(levels):
        return b'%b"%b"%b' % (b"[" * levels, b"a" * 400, b"]" * levels)

    assert json_parsing.loads(nested(16)) == json.loads(nested(16))
    with pytest.raises(InvalidRequest, match="at most 16 levels"):
        json_parsing.loads(nested(17))


def test_a_number_too_long_for_one_call_is_refused():
    with pytest.raises(ValueError):
        json_parsing.loads(b"[0.%b]" % (b"0" * 400))


@given(VALUES)
def test_writing(value):
    assert piecewise.dumps(value, orjson.dumps, 99) == orjson.dumps(value)
    dumps_sorted = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
    assert piecewise.dumps(value, dumps_sorted, 99, sort_keys=True) == dumps_sorted(value)
    document = {"kept": msgspec.Raw(json.dumps(value).encode()), "new": value}
    assert piecewise.dumps(document, msgspec.json.encode, 99) == msgspec.json.encode(document)
    assert piecewise.json_text(value) == msgspec.json.encode(value).decode()


@given(st.lists(TEXTS), st.integers(0, 20))
def test_copying(texts, start):
    text = piecewise.join("%s\n", texts)
    assert text == "%s\n".join(texts)
    assert piecewise.after(text, start) == text[start:]
    assert piecewise.utf8(text) == text.encode()
    parts = [one.encode() for one in texts]
    assert piecewise.join_bytes([*parts, *map(memoryview, parts)]) == b"".join(parts) * 2
    assert piecewise.from_utf8(text.encode()) == text
    assert piecewise.translated(text, str.upper) == text.upper()


@given(st.binary(max_size=200), st.sampled_from([base64.b64encode, base64.encodebytes]))
def test_base64(data, encode):
    assert piecewise.from_base64(encode(data).decode(), base64.b64decode) == data


def test_base64_that_is_cut_short_is_refused():
    with pytest.raises(ValueError):
        piecewise.from_base64("A" * 41, base64.b64decode)


@given(st.text("ab", max_size=60))
def test_replacing(text):
    data = text.encode()
    changes = ((*found.span(), b"<>") for found in re.finditer(b"ab+a", data))
    assert piecewise.replaced(data, changes) == re.sub(b"ab+a", b"<>", data)
    assert piecewise.replaced(data, ()) is data


def test_text_that_ends_inside_a_character_is_not_decoded():
    with pytest.raises(UnicodeDecodeError):
        piecewise.from_utf8(("缓" * 9).encode()[:-1])


def test_a_lone_text_is_not_copied():
    assert piecewise.join("\n", [text := "a" * 99]) is text


@given(VALUES, st.booleans())
def test_a_repeated_field_is_found_and_nothing_else_is(value, escapes_colons):
    name = json.dumps(f"{value}:\\u003a").replace(":", "\\u003A" if escapes_colons else ":")
    field = f"{name}: {json.dumps(value)}"
    once, twice = f"{{{field}}}".encode(), f"{{{field}, {field}}}".encode()
    json_checks.check_unambiguous(once, orjson.loads(once))
    with pytest.raises(InvalidRequest, match="twice"):
        json_checks.check_unambiguous(twice, orjson.loads(twice))


@pytest.mark.parametrize("character", "aé缓😀")
def test_a_joined_text_is_an_ordinary_string_with_no_reference_left_over(character):
    texts = ["a" * 20, character, "b" * 20]
    text, usual = piecewise.join("", texts), "".join(texts)
    assert (text, sys.getsizeof(text), sys.getrefcount(text)) == (usual, sys.getsizeof(usual), sys.getrefcount(usual))
    data, usual_data = piecewise.utf8(text), text.encode()
    assert (data, hash(data), sys.getrefcount(data)) == (usual_data, hash(usual_data), sys.getrefcount(usual_data))


def test_only_a_text_that_is_not_ascii_is_capped(monkeypatch):
    monkeypatch.setattr(piecewise, "MAX_WIDE_CHARACTERS", 35)
    assert len(piecewise.join("", ["a" * 34, "😀"])) == 35
    assert len(piecewise.join("", ["a" * 35, "b"])) == 36
    with pytest.raises(InvalidRequest, match="at most 35 characters"):
        piecewise.join("", ["a" * 35, "😀"])
