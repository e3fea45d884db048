"""What the decoders of client requests share."""

import base64
import hashlib
import re
from collections.abc import Container, Iterator
from typing import Any, Literal, TypeVar, cast

import msgspec

from providers.formats.common import json_parsing, piecewise
from providers.formats.common.ir import (
    CanonicalRequest,
    ClientTool,
    InvalidRequest,
    Json,
    Media,
    NotConvertible,
    OutputFormat,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    Ttl,
)

T = TypeVar("T")

BILLING_LINE = "x-anthropic-billing-header:"
_KINDS = {str: "a string", dict: "an object", list: "an array", int: "an integer", bool: "true or false"}
_DATA_URL = re.compile(r"data:([^;,]{0,256}+)[^,]{0,4096};base64,")  # one that gave back would take quadratic time
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_NAMESPACE = 1024  # characters; they are copied and hashed for each of its tools
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_CHUNK = 1 << 18
_NEUTRAL = {"frequency_penalty": 0, "presence_penalty": 0, "verbosity": "medium"}
_TUNING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "verbosity")
_FREEFORM_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}


def need(holder: Json, name: str, kind: type[T], at: str = "") -> T:
    value = holder.get(name)
    if type(value) is not kind:
        field = f"{at}.{name}" if at else name
        raise InvalidRequest(f"{field} must be {_KINDS[kind]}", field)
    return value


def maybe(holder: Json, name: str, kind: type[T], at: str = "") -> T | None:
    return None if holder.get(name) is None else need(holder, name, kind, at)


def objects(holder: Json, name: str, at: str = "") -> Iterator[tuple[Json, str]]:
    """The objects of an optional array, each with its place."""
    field = f"{at}.{name}" if at else name
    for index, item in enumerate(maybe(holder, name, list, at) or ()):
        if type(item) is not dict:
            raise InvalidRequest(f"{field}[{index}] must be an object", f"{field}[{index}]")
        yield item, f"{field}[{index}]"


def label(name: object) -> str:
    """A caller's word, made fit for a header or an error."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", str(name)[:64])


def start(body: Json, known: Container[str], refused: tuple[str, ...]) -> CanonicalRequest:
    """A request with the top level's common fields. Clients add fields often, so unknown ones are only reported."""
    for name in refused:
        if body.get(name):
            raise NotConvertible(name)
    request = CanonicalRequest()
    for name, value in body.items():
        if value is None or name in known or name in refused:
            continue
        if name not in _TUNING:
            request.dropped.append(label(name))
        elif type(value) not in ((str,) if name == "verbosity" else (int, float)):
            raise InvalidRequest(f"{name} has the wrong type", name)
        elif value != _NEUTRAL.get(name):
            request.tuning[name] = value
    request.cache = marker(body)
    return request


def marker(block: Json) -> Ttl | None:
    control = block.get("cache_control") or block.get("prompt_cache_breakpoint")
    if type(control) is not dict:
        return None
    return "5m" if control.get("ttl") in (None, "5m") else "1h"


def without_billing_line(text: str) -> str:
    """Claude Code opens its prompt with a line that varies. Anthropic removes it; elsewhere it spoils the cache."""
    return text.partition("\n")[2].lstrip("\n") if text.startswith(BILLING_LINE) else text


def media(kind: Literal["image", "document"], source: str, at: str, name: str = "") -> Text | Media:
    """From a URL, a data URL or, for a document, bare base64."""
    if found := _DATA_URL.match(source):
        mime, data = found[1], piecewise.after(source, found.end())
    elif source.startswith(("http://", "https://")):
        return Media(kind, at, url=source, name=name)
    elif kind == "document" and ":" not in source[:16]:
        mime, data = "application/pdf", source
    else:
        raise NotConvertible(at)  # other schemes would be read with the gateway's own credentials
    return _inline(kind, mime, data, at, name)


def base64_media(kind: Literal["image", "document"], mime: str, data: str, at: str, name: str = "") -> Text | Media:
    """As from their data URL, which would take two copies of `data` to make and to read."""
    if not (found := _DATA_URL.fullmatch(f"data:{mime};base64,")):
        raise NotConvertible(at)
    return _inline(kind, found[1], data, at, name)


def _inline(kind: Literal["image", "document"], mime: str, data: str, at: str, name: str) -> Text | Media:
    if not data:
        raise InvalidRequest(f"{at} has no data", at)
    if kind == "document" and mime.startswith("text/"):
        try:
            return text_document(piecewise.from_utf8(piecewise.from_base64(data, base64.b64decode)), name)
        except ValueError:
            raise InvalidRequest(f"{at} is not UTF-8 text in base64", at) from None
    return Media("image" if mime.startswith("image/") else kind, at, mime, data, name=name)


def data_url(mime: object, data: str) -> str:
    return piecewise.join("", [f"data:{mime};base64,", data])


def url_of(part: Media) -> str:
    return part.url or data_url(part.mime, part.data)


def add_generated_images(request: CanonicalRequest, urls: list[str], at: str) -> None:
    """Images that an earlier reply made. Formats take images only from the user, so they follow as the user's."""
    request.add("user", [media("image", url, at) for url in urls])


def text_document(text: str, name: str) -> Text:
    title = f"<title>{name}</title>\n" if name else ""
    return Text(piecewise.join("", ["<document>\n", title, text, "\n</document>"]))


def openai_output(holder: Json, details: Json, at: str) -> OutputFormat | None:
    kind = holder.get("type")
    if kind in (None, "text"):
        return None
    if kind == "json_object":
        return OutputFormat(at)
    if kind != "json_schema":
        raise NotConvertible(at)
    name, description = maybe(details, "name", str, at), maybe(details, "description", str, at)
    return OutputFormat(
        at, need(details, "schema", dict, at), name or "output", description or "", bool(details.get("strict"))
    )


def set_effort(request: CanonicalRequest, effort: str | None) -> None:
    if effort:
        request.effort = effort
        request.thinking = effort != "none"


class ToolDecoder:
    """Turns namespaced, freeform and oddly named tools into plain functions, and remembers the way back."""

    def __init__(self, request: CanonicalRequest) -> None:
        self._request = request
        self._names: dict[tuple[str, str], str] = {}
        self._places: dict[str, int] = {}

    def name(self, name: str, namespace: str = "") -> str:
        if namespace == "functions":  # the one that a tool is in when it is in none
            namespace = ""
        if (flat := self._names.get((namespace, name))) is None:
            if len(namespace) > _MAX_NAMESPACE:
                raise InvalidRequest(f"a namespace's name may have at most {_MAX_NAMESPACE:,} characters", "tools")
            flat = f"{namespace}__{name}" if namespace else name
            if not _TOOL_NAME.fullmatch(flat) or flat in self._request.aliases:
                digest = hashlib.sha256(f"{namespace}\0{name}".encode()).hexdigest()[:8]
                flat = f"t_{re.sub(r'[^A-Za-z0-9_-]', '_', flat[-53:])}_{digest}"
            self._names[namespace, name] = flat
            self._request.aliases[flat] = ClientTool(name, namespace)
        return flat

    def add(self, alias: ClientTool, tool: Tool) -> None:
        tool.name = self.name(alias.name, alias.namespace)
        self._request.aliases[tool.name] = alias
        tools = self._request.tools
        place = self._places.setdefault(tool.name, len(tools))
        tools[place : place + 1] = [tool]  # a later definition replaces an earlier one

    def add_openai(self, kind: Any, spec: Json, at: str, namespace: str = "", preface: str = "") -> None:
        if kind not in ("function", "custom"):
            raise NotConvertible(f"tools.{label(kind)}")
        alias = ClientTool(need(spec, "name", str, at), namespace, freeform=kind == "custom")
        notes = [preface, maybe(spec, "description", str, at)]
        schema = _FREEFORM_SCHEMA if alias.freeform else maybe(spec, "parameters", dict, at)
        form = maybe(spec, "format", dict, at) or {}
        grammar = maybe(form, "grammar", dict, at) or form
        if alias.freeform and grammar.get("definition"):
            notes.append(f"`input` must follow this {grammar.get('syntax')} grammar:\n{grammar['definition']}")
            self._request.dropped.append("tools.custom.format")  # described to the model, no longer enforced
        description = "\n\n".join(filter(None, notes))
        self.add(alias, Tool("", description, object_schema(schema), bool(spec.get("strict")), marker(spec)))

    def call(self, id: str, kind: str, spec: Json, at: str) -> ToolCall:
        name = self.name(need(spec, "name", str, at), maybe(spec, "namespace", str, at) or "")
        if kind == "custom":
            return ToolCall(id, name, {"input": need(spec, "input", str, at)}, f"{at}.input")
        return ToolCall(id, name, maybe(spec, "arguments", str, at) or "{}", f"{at}.arguments")

    def choose_openai(self, choice: Any) -> None:
        """Chat nests the details of a choice under its type; Responses does not."""
        request, at = self._request, "tool_choice"
        if choice is None or choice in ("auto", "none", "required"):
            request.tool_choice = choice
            return
        if type(choice) is not dict or choice.get("type") not in ("function", "custom", "allowed_tools"):
            raise NotConvertible(at)
        details = maybe(choice, choice["type"], dict, at) or choice
        if choice["type"] != "allowed_tools":
            request.tool_choice, request.forced_tool = "required", self._chosen(choice)
            return
        allowed = {self._chosen(tool) for tool, _ in objects(details, "tools", at)}
        request.tools = [tool for tool in request.tools if tool.name in allowed]
        request.tool_choice = "required" if details.get("mode") == "required" else "auto"

    def choose_anthropic(self, choice: Json) -> None:
        if (kind := choice.get("type")) == "tool":
            self.choose_openai({"type": "function", "name": choice.get("name")})
        else:
            self.choose_openai("required" if kind == "any" else kind)

    def _chosen(self, choice: Json) -> str:
        at = "tool_choice"
        details = maybe(choice, need(choice, "type", str, at), dict, at) or choice
        name = self.name(need(details, "name", str, at), maybe(details, "namespace", str, at) or "")
        if name not in self._places:
            raise InvalidRequest("tool_choice names a tool that is not in tools", at)
        return name


def object_schema(schema: Json | None) -> Json:
    if not schema:
        return {"type": "object", "properties": {}}
    return schema if "type" in schema else {"type": "object", **schema}


def parse(raw: bytes) -> Json:
    """A checked body again. Unlike orjson, msgspec keeps integers of any size."""
    try:
        return cast(Json, json_parsing.loads(raw, msgspec.json.decode))
    except (ValueError, RecursionError):
        raise InvalidRequest("the body is not a JSON object that can be converted", "body") from None


def embedded_json(request: CanonicalRequest) -> Iterator[bytes]:
    """The strings that an encoder may parse. The caps on a body did not see inside them."""
    for turn in request.turns:
        for part in turn.parts:
            if type(part) is ToolCall and type(part.arguments) is str:
                yield part.arguments.encode()
            elif type(part) is Reasoning and part.signature:
                yield part.signature.data.encode()


def may_hold_big_integer(raw: bytes) -> bool:
    """Whether orjson may have rounded a number of `raw`, as it does those beyond 64 bits."""
    chunks = (raw[start : start + _CHUNK + 18] for start in range(0, len(raw), _CHUNK))  # a copy of it all is slow
    return any(b"0" * 19 in chunk.translate(_DIGITS_TO_ZERO) for chunk in chunks)
