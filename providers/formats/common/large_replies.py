"""Parsing a reply, and freeing what it was parsed into, in calls short enough for other threads to run between them.

A reply has no cap on its values: a batch of embeddings has six million, and log probabilities have more.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import orjson

from providers.formats.common import json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest

_FREED_AT_ONCE = 64  # items of an array

_Result = TypeVar("_Result")
_thread = threading.local()


def loads(text: bytes, parse: json_parsing.Parse = orjson.loads) -> Any:
    """`parse(text)`, which raises ValueError or RecursionError."""
    if len(text) <= piecewise.PIECE:
        return parse(text)
    try:
        document = json_parsing.loads(text, parse)
    except InvalidRequest:  # it is past a cap that only requests have
        document = parse(text)
    getattr(_thread, "parsed", []).append(document)
    return document


def freeing(work: Callable[[], _Result]) -> _Result:
    """`work()`. What it gets from `loads` outlives it, and is then let go of a part at a time."""
    parsed = _thread.parsed = list[Any]()
    try:
        return work()
    finally:
        del _thread.parsed
        _let_go(parsed)


def _let_go(pending: list[Any]) -> None:
    """It changes nothing, since some parts may still be in use. It only holds on to a container's items for longer."""
    while pending:
        value = pending.pop()
        if type(value) is dict:
            pending += value.values()
        elif type(value) is list:
            is_long = len(value) > _FREED_AT_ONCE
            pending += map(tuple, piecewise.pieces_of(value, length=_FREED_AT_ONCE)) if is_long else value
