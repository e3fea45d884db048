"""Edits to the top level of a JSON body that leave every other byte of its values alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from providers.formats.common import piecewise
from providers.formats.common.history_bytes import Span, raw_fields, split_around

_BYTES_PER_COMMA = 16
_join = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Params:
    """A target's standing changes to requests, applied in the order of these fields."""

    drop: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    default: Mapping[str, Any] = field(default_factory=dict)
    override: Mapping[str, Any] = field(default_factory=dict)

    def drops(self, place: str) -> bool:
        """`place` is a top-level field, or an array and the type of an entry, as `prune` names them."""
        outer, _, kind = place.partition(".")
        return outer in self.drop or (bool(kind) and any(f"{place}_".startswith(f"{name}_") for name in self.drop))

    def apply(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields = {self.rename.get(name, name): value for name, value in fields.items() if name not in self.drop}
        for name, value in self.default.items():
            fields.setdefault(name, value)
        fields.update(self.override)
        return fields


def edit(
    body: bytes, remove: Iterable[str], put: Mapping[str, Any], params: Params | None = None, known: Span | None = None
) -> bytes:
    fields: dict[str, Any] = split_around(body, known) if known else raw_fields(body)
    for name in remove:
        fields.pop(name, None)
    fields.update(put)
    return piecewise.dumps(params.apply(fields) if params else fields, _join, len(body))


def smallest(fields: dict[str, Any], room: int, size: int) -> dict[str, Any]:
    """As many of them as fit in `room` bytes. They are from a body of `size` bytes.

    Small values are slow to write, so each comma counts as several bytes.
    """

    def weight(text: bytes) -> int:
        return len(text) if len(text) > room else len(text) + _BYTES_PER_COMMA * text.count(b",")

    if size * (1 + _BYTES_PER_COMMA // 2) <= room:
        return fields
    sizes = {name: weight(piecewise.dumps(value, _join, size)) for name, value in fields.items()}
    return {name: fields[name] for name in sorted(sizes, key=sizes.__getitem__) if (room := room - sizes[name]) >= 0}


def prune(body: dict[str, Any], drop: Iterable[str]) -> tuple[dict[str, Any], list[str]]:
    """A copy of `body` without what `drop` names, and the names that matched.

    `text.verbosity` names a field of an object. `tools.web_search` names the entries of an array that have that
    type, or a version of it such as `web_search_20250305`.
    """
    body, dropped = dict(body), []
    for name in drop:
        outer, _, inner = name.partition(".")
        before = dict(body)
        if name in body:
            del body[name]
        elif type(value := body.get(outer)) is dict and inner in value:
            body[outer] = {key: item for key, item in value.items() if key != inner}
        elif inner and type(value) is list and len(kept := _without_type(value, inner)) < len(value):
            body[outer] = kept
            if outer == "tools" and not kept:  # these are refused without tools
                for field_name in ("tools", "tool_choice", "parallel_tool_calls"):
                    body.pop(field_name, None)
        if outer == "tools" and inner and type(items := body.get("input")) is list:
            edited = [_without_added_tools(item, inner) for item in items]
            if any(new is not old for new, old in zip(edited, items, strict=True)):
                body["input"] = edited
        if any(key not in body or body[key] is not old for key, old in before.items()):
            dropped.append(name)
    return body, dropped


def _without_type(entries: list[Any], kind: str) -> list[Any]:
    def matches(entry: Any) -> bool:
        return type(entry) is dict and type(entry.get("type")) is str and f"{entry['type']}_".startswith(f"{kind}_")

    return [entry for entry in entries if not matches(entry)]


def _without_added_tools(item: Any, kind: str) -> Any:
    if type(item) is not dict or item.get("type") != "additional_tools" or type(item.get("tools")) is not list:
        return item
    kept = _without_type(item["tools"], kind)
    return item if len(kept) == len(item["tools"]) else item | {"tools": kept}
