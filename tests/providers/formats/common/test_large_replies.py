import json

import pytest

from providers.formats.common import large_replies, piecewise, sse
from providers.formats.common.demand import most_for_text
from providers.formats.responses import items


def test_freeing_leaves_what_is_still_in_use_whole():
    document = {"data": [{"embedding": [0.5] * 300, "index": index} for index in range(1000)]}
    text = json.dumps(document).encode()
    assert len(text) > piecewise.PIECE
    assert large_replies.freeing(lambda: large_replies.loads(text)["data"]) == document["data"]


def test_a_reply_is_not_held_to_the_caps_on_requests():
    text = b"[" * 30 + b'"%b"' % (b"a" * piecewise.LONG) + b"]" * 30
    assert large_replies.loads(text) == json.loads(text)


@pytest.mark.parametrize("length", [1, piecewise.LONG])
def test_long_events_are_read_and_written_as_short_ones_are(length):
    data = b"a" * length
    frames = [sse.encode(data, b"one"), b": comment\n\n", b"data:%b\ndata\nevents: no\n\n" % data]
    assert frames[0] == b"event: one\ndata: %b\n\n" % data
    expected = zip((b"one", b"", b""), (data, b"", data + b"\n"), frames, strict=True)
    assert sse.events(b"".join(frames)) == [sse.Event(*one) for one in expected]


def test_fields_are_set_on_a_response_that_spans_several_lines_of_an_event():
    event = b'event: a\ndata: {"response": {"id": "r", "output": [\ndata: 1]}}\n\n'
    (edited,) = sse.events(items.with_fields(event, {"store": True}, streamed=True))
    assert json.loads(edited.data) == {"response": {"id": "r", "output": [1], "store": True}}


def test_each_of_very_many_image_tools_is_priced_whatever_its_settings_hold():
    tools = [{"type": "image_generation", "size": [1] * 100_000}] * 20_000
    assert len(most_for_text({"tools": tools}).delegated) == len(tools)
