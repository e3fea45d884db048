"""JSON Schemas, in the forms that each maker takes. A schema that needs no change comes back equal to itself."""

import graphlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from providers.formats.common import piecewise
from providers.formats.common.ir import Json
from providers.formats.common.typed_relay import child

_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", *_DEFINITIONS)
_UNIONS = ("anyOf", "oneOf", "allOf")
_IN_PLACE = (*_UNIONS, "prefixItems", "items", "additionalProperties")
_NOT_AT_ROOT = frozenset((*_UNIONS, "$ref"))
_ANNOTATIONS = ("title", "description", "$schema", *_DEFINITIONS)
_TYPED = ("type", "enum", "const", "$ref", *_UNIONS)
_CLAUDE_KEYWORDS = (*_ANNOTATIONS, *_TYPED, "properties", "required", "additionalProperties", "items", "default")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_OPENAI_REFUSES = ("not", "if", "then", "else", "discriminator", "uniqueItems", "propertyNames", "minProperties")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_BEYOND_CLAUDE = re.compile(rf"{_LOOKAROUND.pattern}|\\[1-9bBp]|\{{\d*,?\d{{3}}")
_MAX_REFERENCES = 16  # followed from a schema's root

Edit = Callable[[Json], Json]


class Unenforceable(Exception):
    """No schema that the model can be held to allows the same answers."""


def rewrite(schema: Any, edit: Edit) -> Any:
    """A copy of `schema`, with `edit` applied to it and then to each schema inside it. `edit` gets a copy too."""
    if type(schema) is list:
        return [rewrite(one, edit) for one in schema]
    if type(schema) is not dict:
        return schema
    schema = edit(dict(schema))
    for keyword, value in schema.items():
        if keyword in _IN_PLACE:
            schema[keyword] = rewrite(value, edit)
        elif keyword in _BY_NAME and type(value) is dict:
            schema[keyword] = {name: rewrite(inner, edit) for name, inner in value.items()}
    return schema


def for_claude(schema: Json) -> Json:
    """For structured output and strict tools. What Claude cannot enforce goes in descriptions. Raises Unenforceable."""
    schema = _with_top_level_references(schema)
    references = {pointer: set(_references(inner)) for pointer, inner in _definitions(schema).items()}
    references["#"] = set(_references(schema))
    try:
        graphlib.TopologicalSorter(references).prepare()
    except graphlib.CycleError:
        raise Unenforceable from None
    fitted: Json = rewrite(schema, _claude_keywords)
    return fitted


def _claude_keywords(schema: Json) -> Json:
    schema = _closed(schema)
    return _described(schema, [name for name, value in schema.items() if not _claude_takes(name, value, schema)])


def _claude_takes(keyword: str, value: Any, schema: Json) -> bool:
    if keyword != "anyOf" and "anyOf" in schema:
        return keyword in (*_ANNOTATIONS, "default")
    match keyword:
        case "format":
            return value in (*_FORMATS, "uri")
        case "minItems":
            return value in (0, 1)
        case "pattern":
            return type(value) is str and not _BEYOND_CLAUDE.search(value)
    return keyword in _CLAUDE_KEYWORDS


def for_openai_strict(schema: Json) -> Json:
    """Every object is closed and every property required, as OpenAI's SDK makes them. Raises Unenforceable."""
    schema = _with_top_level_references(schema)
    schema = _resolved(schema, _definitions(schema))
    if schema.get("type") != "object":
        raise Unenforceable
    fitted: Json = rewrite(schema, _openai_keywords)
    return fitted


def _openai_keywords(schema: Json) -> Json:
    schema = _closed(schema)
    if "allOf" in schema:
        raise Unenforceable
    if "$ref" in schema:
        return _lone_reference(schema)
    properties = child(schema, "properties")
    if not properties.keys() <= set(_required(schema)):
        schema["required"] = list(properties)
    odd_format = ["format"] if schema.get("format", _FORMATS[0]) not in _FORMATS else []
    return _described(schema, [name for name in _OPENAI_REFUSES if name in schema] + odd_format)


def _closed(schema: Json) -> Json:
    """What both makers demand of a schema that they are to enforce."""
    if type(only := schema.get("allOf")) is list and len(only) == 1 and type(only[0]) is dict:
        schema = only[0] | {name: value for name, value in schema.items() if name != "allOf"}
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "properties" in schema and not any(name in schema for name in _TYPED):
        schema["type"] = "object"
    literals = [schema.get("const"), *(schema["enum"] if type(schema.get("enum")) is list else ())]
    is_untyped = not any(name in schema for name in _TYPED)
    is_tuple = "prefixItems" in schema or type(schema.get("items")) is list
    if is_untyped or is_tuple or any(isinstance(value, dict | list) for value in literals):
        raise Unenforceable
    if "anyOf" in schema and "properties" in schema:
        raise Unenforceable
    if _has_type(schema, "object") and schema.get("additionalProperties") is not False and "anyOf" not in schema:
        if "properties" not in schema or (schema.get("additionalProperties") and not schema["properties"]):
            raise Unenforceable  # a map, which could only be empty once it was closed
        schema["additionalProperties"] = False
    return schema


def _described(schema: Json, keywords: list[str]) -> Json:
    if keywords:
        moved = piecewise.json_text({name: schema.pop(name) for name in keywords})
        schema["description"] = f"{schema['description']}\n\n{moved}" if schema.get("description") else moved
    return schema


def with_plain_root(schema: Json) -> Json:
    """A tool's schema as one object. The alternatives of a union at its root are merged, and described."""
    if _NOT_AT_ROOT.isdisjoint(schema):
        return schema
    definitions = _definitions(schema)
    root = _resolved(schema, definitions)
    variants: dict[str, dict[bytes, Any]] = {}  # the distinct schemas of each property
    required, notes, parts = _required(root), [root.get("description")], [root]
    for union in _UNIONS:
        listed = root[union] if type(root.get(union)) is list else []
        options = [option for option in listed if type(option) is dict]
        # Thousands of options may refer to one definition, so none is copied, and each is read once.
        listing = [_holder_of("properties", option, definitions) for option in options]
        demanding = [_holder_of("required", option, definitions) for option in options]
        parts += _distinct(listing)
        demands = [_required(holder) for holder in _distinct(demanding)]
        if union == "allOf":
            required += [name for names in demands for name in names]
        elif options:
            common = set(demands[0]).intersection(*demands)
            required += [name for name in demands[0] if name in common]
            naming = (one if child(one, "properties") else other for one, other in zip(listing, demanding, strict=True))
            sets = (", ".join(child(holder, "properties") or _required(holder)) for holder in _distinct(naming))
            notes.append("Use one of these sets of properties: " + "; ".join(sets) + ".")
    for part in parts:
        for name, inner in child(part, "properties").items():
            variants.setdefault(name, {})[msgspec.json.encode(inner)] = inner
    plain = {name: value for name, value in root.items() if name not in _NOT_AT_ROOT and name != "discriminator"}
    plain |= {"type": "object", "properties": {name: _any_of([*found.values()]) for name, found in variants.items()}}
    plain |= {"required": list(dict.fromkeys(required))} if required else {}
    description = "\n\n".join(note for note in notes if type(note) is str and note)
    return plain | ({"description": description} if description else {})


def _any_of(schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def with_array_items(schema: Json) -> Json:
    """An edit: OpenAI and Gemini refuse an array that does not say what it holds."""
    if _has_type(schema, "array"):
        with_prefix_items(schema).setdefault("items", {})
    return schema


def with_prefix_items(schema: Json) -> Json:
    """An edit: a tuple as JSON Schema 2020-12 spells it. Zod and TypeBox use the older way, which makers refuse."""
    if type(schema.get("items")) is list:
        schema["prefixItems"], rest = schema.pop("items"), schema.pop("additionalItems", None)
        if rest is False:
            schema.setdefault("maxItems", len(schema["prefixItems"]))
        elif type(rest) is dict:
            schema["items"] = rest
    return schema


def without_lookaround(schema: Json) -> Json:
    """An edit."""
    is_refused = type(pattern := schema.get("pattern")) is str and _LOOKAROUND.search(pattern)
    return _described(schema, ["pattern"] if is_refused else [])


def for_gemini(schema: Json) -> Json:
    schema = _resolved(schema, _definitions(schema))
    fitted: Json = rewrite(schema, lambda one: _lone_reference(one) if "$ref" in one else with_array_items(one))
    return fitted


def _lone_reference(schema: Json) -> Json:
    """Nothing may stand beside a reference, but a union of one may have a description."""
    kept = {name: value for name, value in schema.items() if name.startswith("$") or name in _DEFINITIONS}
    if "description" in schema:
        kept |= {"anyOf": [{"$ref": kept.pop("$ref")}], "description": schema["description"]}
    return kept


def _has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return kind == name or (type(kind) is list and name in kind)


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if type(name) is str] if type(names) is list else []


def _definitions(schema: Json) -> dict[str, Any]:
    return {f"#/{place}/{name}": inner for place in _DEFINITIONS for name, inner in child(schema, place).items()}


def _resolved(schema: Json, definitions: dict[str, Any]) -> Json:
    for _ in range(_MAX_REFERENCES):
        if type(pointer := schema.get("$ref")) is not str or type(named := definitions.get(pointer)) is not dict:
            break
        schema = named | {name: value for name, value in schema.items() if name != "$ref"}
    return schema


def _holder_of(keyword: str, schema: Json, definitions: dict[str, Any]) -> Json:
    """It, or the definition from which `_resolved` would take `keyword`."""
    for _ in range(_MAX_REFERENCES):
        pointer = None if keyword in schema else schema.get("$ref")
        if type(pointer) is not str or type(named := definitions.get(pointer)) is not dict:
            break
        schema = named
    return schema


def _distinct(schemas: Iterable[Json]) -> list[Json]:
    return list({id(schema): schema for schema in schemas}.values())


def _with_top_level_references(schema: Json) -> Json:
    """Each part that a pointer such as `#/properties/a` names becomes a definition, as makers follow no others."""
    definitions = _definitions(schema)
    pointers = sorted({one for one in _references(schema) if one.startswith("#/") and one not in definitions})
    if not pointers:
        return schema
    copy: Json = rewrite(schema, dict)  # its parts are changed in place
    parts = {pointer: id(_part(copy, pointer)) for pointer in pointers}
    names = (f"shared{number}" for number in itertools.count(1) if f"#/$defs/shared{number}" not in definitions)
    name_of = {part: next(names) for part in parts.values()}
    moved: Json = {}
    for part in [*_parts(copy)]:
        if type(pointer := part.get("$ref")) is str and pointer in parts:
            part["$ref"] = f"#/$defs/{name_of[parts[pointer]]}"
        if name := name_of.get(id(part)):
            moved[name] = dict(part)
            part.clear()
            part["$ref"] = f"#/$defs/{name}"
    if len(moved) < len(name_of):
        raise Unenforceable  # a pointer names nothing, or what is not a schema
    return copy | {"$defs": child(copy, "$defs") | moved}


def _part(value: Any, pointer: str) -> Any:
    for step in unquote(pointer).split("/")[1:]:
        if type(value) is list:
            value = value[int(step)] if re.fullmatch(r"[0-9]{1,9}", step) and int(step) < len(value) else None
        else:
            value = value.get(step.replace("~1", "/").replace("~0", "~")) if type(value) is dict else None
    return value


def _parts(schema: Any) -> Iterator[Json]:
    """It, and each schema inside it: the ones that `rewrite` copies."""
    if type(schema) is list:
        for one in schema:
            yield from _parts(one)
    elif type(schema) is dict:
        yield schema
        for keyword, value in schema.items():
            if keyword in _IN_PLACE:
                yield from _parts(value)
            elif keyword in _BY_NAME and type(value) is dict:
                yield from _parts([*value.values()])


def _references(schema: Any) -> Iterator[str]:
    return (pointer for part in _parts(schema) if type(pointer := part.get("$ref")) is str)
