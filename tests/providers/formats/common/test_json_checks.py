import json
import random

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers.formats.common import json_checks
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.json_checks import (
    MAX_BACKSLASHES,
    MAX_CONTAINERS,
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_NAME_BYTES,
    MAX_OBJECT_FIELDS,
    MAX_STRINGS,
    MAX_VALUES,
    MAX_WIDE_BYTES,
    check_unambiguous,
    count_values,
)

LONG = b"a" * MAX_WIDE_BYTES
TEXT = st.lists(st.sampled_from([*':,"\\[]{}aé', "\\u003a", "u003A"]), max_size=6).map("".join)
DOCUMENTS = st.recursive(
    st.none() | st.integers(-9, 9) | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, min_size=1, max_size=3) | st.dictionaries(TEXT, inner, min_size=1, max_size=3),
    max_leaves=8,
)


def array_of(item, count):
    return b"[%b]" % b",".join([item] * count)


def object_of(count, first=b""):
    return b"{%b%b}" % (first, b",".join([b'"a":1'] * count))


def nested(depth, inside=b"1"):
    return b"[" * depth + inside + b"]" * depth


@pytest.mark.parametrize(
    ("make", "cap", "words"),
    [
        (lambda count: array_of(b"1", count), MAX_VALUES, "values"),
        (lambda count: array_of(b"{}", count - 1), MAX_CONTAINERS, "objects and arrays"),
        (lambda count: b"[%b,%b]" % (array_of(object_of(1000), 200), object_of(count - 200_000)), MAX_FIELDS, "fields"),
        (lambda count: object_of(count - 1, b'"b":{"c":[{"d":":"}]},'), MAX_OBJECT_FIELDS, "one object"),
        (
            lambda count: b'{"a":"%b","%b"%b:{"bc":1}}' % (LONG, b"a" * (count - 3), b" " * 10**6),
            MAX_NAME_BYTES,
            "names",
        ),
        (lambda count: b'"%b"' % (b"\\n" * count), MAX_BACKSLASHES, "backslashes"),
        (lambda count: array_of(b'""', count), MAX_STRINGS, "strings"),
        (lambda count: b'["%b", "\xc3\xa9", "%b\\u00e9"]' % (LONG, b"a" * (count - 5)), MAX_WIDE_BYTES, "ASCII"),
        (lambda count: nested(count, b'"%b"' % LONG), MAX_DEPTH, "nested"),
    ],
)
def test_each_cap_is_exact(make, cap, words):
    count_values([make(cap)])
    with pytest.raises(InvalidRequest, match=words):
        count_values([make(cap + 1)])


@pytest.mark.parametrize("escaped", [False, True])
def test_a_full_batch_of_chinese_text_fits(escaped):
    assert count_values([json.dumps(["缓存" * 1050] * 2048, ensure_ascii=escaped).encode()]) == 2048


def test_ten_megabytes_of_prose_with_an_accent_in_each_message_fit():
    assert count_values([orjson.dumps(["naïve " + "a" * 2500] * 4000)]) == 4000


@pytest.mark.parametrize("escape", [rb"\u003d", rb"\u002B", rb"\/"], ids=["Gson", ".NET", "PHP"])
def test_long_base64_fits_though_some_of_it_is_escaped(escape):
    assert count_values([b'["%b%b"]' % (LONG, escape * 2)]) == 1


@pytest.mark.parametrize("chunk", range(1, 14))
def test_an_escape_is_judged_by_its_character_wherever_a_chunk_ends(monkeypatch, chunk):
    monkeypatch.setattr(json_checks, "_CHUNK", chunk)
    monkeypatch.setattr(json_checks, "MAX_WIDE_BYTES", 8)
    plain = rb'"\u0000\u0022\u005c\u007f\\u00e9 and more"'
    assert count_values([rb'[%b,"\u003d\u0080abcd"]' % plain]) == 2
    with pytest.raises(InvalidRequest, match="ASCII"):
        count_values([rb'[%b,"\u003d\u0080abcde"]' % plain])


def test_a_full_batch_of_token_ids_fits():
    assert count_values([array_of(array_of(b"7", 1024), 2048)]) == 2048 * 1025


def test_a_table_in_a_string_is_one_value_if_the_count_matters():
    text = orjson.dumps(["1,2,3\n" * 1000])
    assert (count_values([text]), count_values([text], exact_above=100)) == (2001, 1)


def test_text_is_not_counted_as_json_but_strings_that_will_be_parsed_are_counted_together():
    half = array_of(b'{"a":"\\\\"}', MAX_CONTAINERS // 2)
    assert count_values([orjson.dumps([half.decode()] * 3)]) == 3
    with pytest.raises(InvalidRequest):
        count_values([b'{"cut": "off', half, half])


@settings(derandomize=True, deadline=None)
@given(DOCUMENTS, st.integers(1, 9))
def test_strings_are_told_apart_wherever_a_chunk_ends(document, chunk):
    def values(value):
        inner = value.values() if type(value) is dict else value if type(value) is list else ()
        return sum(1 + values(item) for item in inner)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_checks, "_CHUNK", chunk)
        assert json_checks._count(json_checks._Strings().remove(json.dumps(document).encode())) == values(document)


@settings(derandomize=True, deadline=None)
@given(DOCUMENTS, DOCUMENTS, TEXT, st.booleans())
def test_a_field_that_comes_twice_is_found_however_the_rest_is_escaped(first, second, name, escape_colons):
    def write(value):
        text = json.dumps(value, separators=(",", "\0"))
        return (text.replace(":", "\\u003A") if escape_colons else text).replace("\0", ": ")

    once = f"[{write({name: first})},{write({name: second})}]".encode()
    check_unambiguous(once, orjson.loads(once))
    twice = f"[{write({name: first})[:-1]},{write({name: second})[1:]}]".encode()
    with pytest.raises(InvalidRequest, match="twice"):
        check_unambiguous(twice, orjson.loads(twice))


def test_the_deepest_nesting_allowed():
    check_unambiguous(text := nested(MAX_DEPTH), orjson.loads(text))
    with pytest.raises(InvalidRequest, match="nested"):
        check_unambiguous(text := nested(MAX_DEPTH + 1), orjson.loads(text))


@pytest.mark.parametrize(
    ("value", "is_dense"),
    [(0, True), ([], True), ({"a": 1}, True), (100_000, True), ("Some prose, with a comma now and then. " * 9, False)],
)
def test_a_sample_tells_small_values_from_text(value, is_dense):
    random.seed(1)
    text = orjson.dumps([value] * 20_000)
    assert {json_checks.looks_dense(text) for _ in range(50)} == {is_dense}
