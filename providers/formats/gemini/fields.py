"""Reads JSON as Google's servers do.

A name may be in snake_case or camelCase, a lone object stands for an array of one, a number may be a string, and bytes
may be in either alphabet of base64.
"""

import re
from collections.abc import Iterator

from providers.formats.common import piecewise
from providers.formats.common.decoding import label, need
from providers.formats.common.ir import InvalidRequest, Json

_MAX_NAME = 256  # characters; Google has no such field, and an object is read several times
_MAX_WORDS = 5  # after the first; more than in any name that the gateway reads
_WORD_START = re.compile(r"_+(.?)")
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def camel_case(name: str) -> str:
    name = _WORD_START.sub(lambda found: found[1].upper(), name, _MAX_WORDS) if "_" in name else name
    return name[:1].lower() + name[1:]


def place(at: str, name: str) -> str:
    return f"{at}.{name}" if at else name


def read(holder: Json, at: str = "") -> Json:
    """An object's own fields, in camelCase and without nulls. Given both spellings, an upstream might read either."""
    fields: Json = {}
    for name, value in holder.items():
        if value is None:
            continue
        if len(name) > _MAX_NAME:
            raise InvalidRequest(f"a field's name may have at most {_MAX_NAME} characters", at or "body")
        if (name := camel_case(name)) in fields:
            twice = place(at, label(name))
            raise InvalidRequest(f"{twice} is given in two spellings", twice)
        fields[name] = value
    return fields


def spelling(holder: Json, name: str) -> str:
    """The name under which an object that has not been `read` has a field, or else `name`."""
    return next((given for given, value in holder.items() if value is not None and camel_case(given) == name), name)


def inner(fields: Json, name: str, at: str = "") -> Json:
    """An optional object, read."""
    return read(need(fields, name, dict, at), place(at, name)) if name in fields else {}


def repeated(value: object) -> list[object]:
    if value is None:
        return []
    return value if type(value) is list else [value]


def each(fields: Json, name: str, at: str = "") -> Iterator[tuple[Json, str]]:
    """The objects of an optional array, read, each with its place."""
    for index, item in enumerate(repeated(fields.get(name))):
        where = f"{place(at, name)}[{index}]"
        yield read_object(item, where), where


def read_object(item: object, at: str) -> Json:
    if type(item) is not dict:
        raise InvalidRequest(f"{at} must be an object", at)
    return read(item, at)


def strings(fields: Json, name: str, at: str = "") -> list[str]:
    values = repeated(fields.get(name))
    if len(texts := [value for value in values if type(value) is str]) < len(values):
        raise InvalidRequest(f"{place(at, name)} must be an array of strings", place(at, name))
    return texts


def integer(fields: Json, name: str, at: str = "") -> int | None:
    value = fields.get(name)
    if (type(value) is str and _INTEGER.fullmatch(value)) or (type(value) is float and value.is_integer()):
        return int(value)
    return None if value is None else need(fields, name, int, at)


def standard_base64(data: str) -> str:
    """Google's Python SDK writes bytes in the URL-safe alphabet, whichever it was given."""
    standard = piecewise.translated(data, lambda piece: piece.replace("-", "+").replace("_", "/"))
    return piecewise.join("", [standard, padding]) if (padding := "=" * (-len(data) % 4)) else standard
