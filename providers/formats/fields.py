"""Edits to the top level of a JSON body that leave every other byte of its values alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

# Values stay undecoded, so that order, escapes and integers of any size survive.
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_join = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Params:
    """A target's standing changes to requests, applied in the order of these fields."""

    drop: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    default: Mapping[str, Any] = field(default_factory=dict)
    override: Mapping[str, Any] = field(default_factory=dict)

    def apply(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields = {self.rename.get(name, name): value for name, value in fields.items() if name not in self.drop}
        for name, value in self.default.items():
            fields.setdefault(name, value)
        fields.update(self.override)
        return fields


def edit(body: bytes, remove: Iterable[str], put: Mapping[str, Any], params: Params | None = None) -> bytes:
    fields: dict[str, Any] = _split(body)
    for name in remove:
        fields.pop(name, None)
    fields.update(put)
    return _join(params.apply(fields) if params else fields)
