"""Ids of what a provider account keeps, such as responses, files and containers. Requests and replies name them."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from providers.formats.common.ir import InvalidRequest

MAX_ID = 8192  # characters; some proxies pack their own state into an id

_NAMES = frozenset(
    (
        *("file_id", "file_ids", "input_file_id", "vector_store_id", "vector_store_ids", "container", "container_id"),
        *("tunnel_id", "previous_request_id", "previous_response_id", "comparison_response_id"),
    )
)
# The caller's own data and schemas, and records of a search or of sampling: an id there fetches nothing.
_OPAQUE = frozenset(
    (
        *("input", "arguments", "parameters", "input_schema", "output_schema", "input_examples"),
        *("results", "annotations", "logprobs"),
    )
)


class StateKind(enum.StrEnum):
    STORED = "stored"  # hard: the upstream holds it, for one tenant
    ENCRYPTED = "encrypted"  # hard: only the account that issued it can read it
    SIGNED = "signed"  # soft: best sent back to its issuer
    ASSET = "asset"  # a file, a container or the like, which may also have been made outside the gateway


@dataclass(frozen=True, slots=True)
class StateRef:
    id: str  # as in `state_ids`
    kind: StateKind
    field: str
    strippable: bool = False  # the request still makes sense without it

    def __post_init__(self) -> None:
        if len(self.id) > MAX_ID:
            raise InvalidRequest(f"An id in '{self.field}' may have at most {MAX_ID:,} characters.", self.field)


def asset_ids(value: object) -> list[str]:
    """The assets anywhere in a block, an item or a hosted tool, since each new kind has a shape of its own."""
    found: list[str] = []
    pending = [value]
    for holder in pending:
        if type(holder) is list:
            pending += holder
        elif type(holder) is dict:
            for name, inner in holder.items():
                name = name.casefold()  # as Go's JSON parser reads it
                if name in _NAMES:
                    found += (id for id in (inner if type(inner) is list else (inner,)) if type(id) is str and id)
                elif name == "skill_id" and type(inner) is str and inner.startswith("skill"):  # not a built-in one
                    found.append(inner)
                elif name == "voice":
                    found += _custom_voice(inner)
                if type(inner) in (dict, list) and name not in _OPAQUE:
                    pending.append(inner)
    return found


def _custom_voice(voice: object) -> list[str]:
    if type(voice) is dict:
        return [id for name, id in voice.items() if name.casefold() == "id" and type(id) is str]
    return [voice] if type(voice) is str and voice.startswith("voice_") else []


def field_refs(fields: Iterable[tuple[str, object]]) -> list[StateRef]:
    """The assets of a request whose shape is not known, given each top-level field's name and what it holds."""
    return [
        StateRef(id, StateKind.ASSET, name[:64].replace(".", "_"))  # with a dot, it would name a nested field
        for name, value in fields
        for id in asset_ids(value)
    ]


def body_refs(body: dict[str, object]) -> list[StateRef]:
    """At the top level, `input` and its like are the request itself, and not the caller's own data."""
    return field_refs((name, value if name in _OPAQUE else {name: value}) for name, value in body.items())
