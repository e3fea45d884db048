"""Each function gives what its single call would, wherever the pieces are cut."""

import json
import sys
from functools import partial
from unittest.mock import Mock

import msgspec
import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from providers.formats.common import json_checks, piecewise
from providers.formats.common.ir import InvalidRequest

TEXTS = st.text('a:"\\\n\x00ué缓😀', max_size=40)
SCALARS = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e9, 1e9) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))
PARSERS = (orjson.loads, msgspec.json.decode)


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piecewise, "LONG", 12)
        patch.setattr(piecewise, "_PIECE", 5)
        patch.setattr(json_checks, "_CHUNK", 7)
        yield


@given(VALUES, st.booleans(), st.sampled_from([None, 1]))
@example(["a" * shift + "😀" * 9 + "\\" * 9 for shift in range(12)] + [2**70], True, None)
def test_parsing(value, escapes, indent):
    raw = b" " + json.dumps({"value": value}, ensure_ascii=escapes, indent=indent).encode()
    for parse in PARSERS:
        assert piecewise.loads(raw, parse) == parse(raw)


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize(
    "value",
    [b'"%b\xff"', b'"\\ud800%b"', b'"%b\\ud800"', b'"%b\\udc00"', b'"%b\n"', b'["%b",]', b'["%b", "\xff"]', b'"%b"} {'],
)
def test_invalid_json_is_refused_in_whichever_piece_it_is(value, parse):
    with pytest.raises(ValueError):
        piecewise.loads(b'{"value": %b}' % (value % (b"1" * 400)), parse)


def test_a_deeply_nested_piece_is_not_read_again_for_every_level(monkeypatch):
    monkeypatch.setattr(piecewise, "_ONE_LEVEL", decoder := Mock(wraps=piecewise._ONE_LEVEL))
    raw = b'{"value": %b"%b"%b}' % (b"[" * 200, b"a" * 400, b"]" * 200)
    assert piecewise.loads(raw, orjson.loads) == json.loads(raw)
    assert decoder.decode.call_count < 20


@given(VALUES)
def test_writing(value):
    assert piecewise.dumps(value, orjson.dumps) == orjson.dumps(value)
    dumps_sorted = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
    assert piecewise.dumps(value, dumps_sorted, sort_keys=True) == dumps_sorted(value)
    document = {"kept": msgspec.Raw(json.dumps(value).encode()), "new": value}
    assert piecewise.dumps(document, msgspec.json.encode) == msgspec.json.encode(document)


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
    monkeypatch.setattr(piecewise, "MAX_WIDE_CHARACTERS", 25)
    assert len(piecewise.join("", ["a" * 24, "😀"])) == 25
    assert len(piecewise.join("", ["a" * 25, "b"])) == 26
    with pytest.raises(InvalidRequest, match="at most 25 characters"):
        piecewise.join("", ["a" * 25, "😀"])
