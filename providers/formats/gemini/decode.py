"""Gemini's generateContent requests, to the intermediate form."""

from collections import OrderedDict, defaultdict
from typing import Literal

from providers.formats.common import decoding, piecewise
from providers.formats.common.decoding import ToolDecoder, label, maybe, need
from providers.formats.common.ir import (
    CanonicalRequest,
    ClientTool,
    InvalidRequest,
    Json,
    Media,
    NotConvertible,
    OutputFormat,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from providers.formats.gemini import fields, signatures
from providers.formats.gemini.fields import each, inner
from providers.formats.gemini.history import WRAPPER, role_of, stored_file
from providers.formats.gemini.request import MIME_TYPES, TUNING
from providers.formats.gemini.schema import to_json_schema

_CONFIG = "generationConfig"
_NEEDS_GEMINI = "Leave it out, or ask for a model that Gemini serves."
_KNOWN = ("model", "contents", "systemInstruction", "tools", "toolConfig", _CONFIG, "cacheSalt")
_KNOWN_CONFIG = frozenset(
    """maxOutputTokens stopSequences candidateCount thinkingConfig responseModalities responseMimeType responseSchema
    responseJsonSchema""".split()  # noqa: SIM905
).union(TUNING.values())
_REFUSED_CONFIG = ("responseLogprobs", "speechConfig", "responseFormat")
_ONLY_GEMINI_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none", "MODE_UNSPECIFIED": None}


def decode(body: Json) -> CanonicalRequest:
    given = fields.read(body)
    if "contents" not in given:
        given = inner(given, WRAPPER)
    for name in ("cachedContent", "continuationToken"):
        if given.get(name):
            raise NotConvertible(name, _NEEDS_GEMINI)
    request = _configured(inner(given, _CONFIG))
    request.dropped += [label(name) for name, value in given.items() if name not in _KNOWN and value != []]
    tools = ToolDecoder(request)
    for tool, at in each(given, "tools"):
        _add_tools(tools, tool, at)
    _choose(request, tools, inner(inner(given, "toolConfig"), "functionCallingConfig", "toolConfig"))
    for part, at in each(inner(given, "systemInstruction"), "parts", "systemInstruction"):
        if "text" not in part:
            raise NotConvertible(at, "A system instruction can hold only text.")
        if text := need(part, "text", str, at):
            request.system.append(Text(text))
    history = _History(request, tools)
    for content, at in each(given, "contents"):
        history.add(content, at)
    history.end_answer()
    if not request.turns:
        raise InvalidRequest("contents must hold at least one part that is not empty", "contents")
    request.prefill = request.turns[-1].role == "assistant"
    return request


def _configured(config: Json) -> CanonicalRequest:
    for name in _REFUSED_CONFIG:
        if config.get(name):
            raise NotConvertible(f"{_CONFIG}.{name}", _NEEDS_GEMINI)
    if (fields.integer(config, "candidateCount", _CONFIG) or 1) > 1:
        raise NotConvertible(f"{_CONFIG}.candidateCount", _NEEDS_GEMINI)
    modalities = {name.upper() for name in fields.strings(config, "responseModalities", _CONFIG)}
    if modalities - {"TEXT", "IMAGE"}:
        raise NotConvertible(f"{_CONFIG}.responseModalities", _NEEDS_GEMINI)
    tuning = {name: config.get(own) for name, own in TUNING.items()}
    tuning |= {name: fields.integer(config, TUNING[name], _CONFIG) for name in ("top_k", "seed")}  # SDKs send 40.0
    request = decoding.start(tuning, (), ())
    request.dropped += [f"{_CONFIG}.{label(name)}" for name in config if name not in _KNOWN_CONFIG]
    request.wants_images = "IMAGE" in modalities
    request.max_tokens = fields.integer(config, "maxOutputTokens", _CONFIG) or None
    request.stop = fields.strings(config, "stopSequences", _CONFIG)
    request.output = _output(config)
    _set_thinking(request, inner(config, "thinkingConfig", _CONFIG))
    return request


def _schema(holder: Json, name: str, at: str) -> Json | None:
    """Each schema has two fields: one for JSON Schema, and one for Gemini's dialect."""
    if (schema := maybe(holder, f"{name.removesuffix('Schema')}JsonSchema", dict, at)) is not None:
        return schema
    return to_json_schema(holder[name], f"{at}.{name}") if name in holder else None


def _output(config: Json) -> OutputFormat | None:
    mime = maybe(config, "responseMimeType", str, _CONFIG)
    if mime in (None, "", "text/plain"):
        return None
    if mime != "application/json":
        raise NotConvertible(f"{_CONFIG}.responseMimeType", _NEEDS_GEMINI)
    return OutputFormat(f"{_CONFIG}.responseSchema", _schema(config, "responseSchema", _CONFIG) or None)


def _set_thinking(request: CanonicalRequest, config: Json) -> None:
    at = f"{_CONFIG}.thinkingConfig"
    budget, level = (
        fields.integer(config, "thinkingBudget", at),
        (maybe(config, "thinkingLevel", str, at) or "").lower(),
    )
    if budget == 0:
        request.thinking_disabled = True
        return
    request.summary = bool(maybe(config, "includeThoughts", bool, at))
    request.thinking = request.summary or budget is not None
    request.budget = budget if budget and budget > 0 else None  # -1 leaves it to the model
    decoding.set_effort(request, None if level.endswith("unspecified") else level)


def _add_tools(tools: ToolDecoder, tool: Json, at: str) -> None:
    for name in tool:
        if name != "functionDeclarations":
            raise NotConvertible(f"tools.{label(name)}", _NEEDS_GEMINI)
    for function, where in each(tool, "functionDeclarations", at):
        schema = decoding.object_schema(_schema(function, "parameters", where))
        description = maybe(function, "description", str, where) or ""
        tools.add(ClientTool(need(function, "name", str, where)), Tool("", description, schema))


def _choose(request: CanonicalRequest, tools: ToolDecoder, config: Json) -> None:
    at = "toolConfig.functionCallingConfig"
    mode = (maybe(config, "mode", str, at) or "MODE_UNSPECIFIED").upper()
    if mode not in _CHOICES:
        raise InvalidRequest(f"{at}.mode must be AUTO, ANY, NONE or VALIDATED", f"{at}.mode")
    tools.choose_openai(_CHOICES[mode])
    allowed = {tools.name(name) for name in fields.strings(config, "allowedFunctionNames", at)}
    if not allowed <= {tool.name for tool in request.tools}:
        raise InvalidRequest(f"{at} names a function that is not in tools", f"{at}.allowedFunctionNames")
    if len(allowed) == 1 and mode == "ANY":
        request.forced_tool = allowed.pop()
    elif allowed:
        request.tools = [tool for tool in request.tools if tool.name in allowed]


class _History:
    """Joins the pieces of each answer, and pairs results with calls: by id if they have one, and else by name."""

    def __init__(self, request: CanonicalRequest, tools: ToolDecoder) -> None:
        self._request, self._tools = request, tools
        self._calls = 0
        self._waiting: defaultdict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)  # ids, by function
        self._in_answer = False
        self._text: list[str] = []  # since the answer's last call
        self._images: list[Part] = []

    def add(self, content: Json, at: str) -> None:
        if role_of(content, at) == "user":
            self.end_answer()
            parts = (self._user_part(part, where) for part, where in each(content, "parts", at))
            self._request.add("user", [part for part in parts if part])
            return
        if not self._in_answer:
            self._in_answer = True
            self._waiting.clear()
        for part, where in each(content, "parts", at):
            self._model_part(part, where)

    def end_answer(self) -> None:
        self._end_text()
        self._request.add("user", self._images)  # formats take images only from the user
        self._in_answer, self._images = False, []

    def _end_text(self) -> None:
        if text := piecewise.join("", self._text):
            self._request.add("assistant", [Text(text)])
        self._text = []

    def _model_part(self, part: Json, at: str) -> None:
        """A signature comes after the text that followed its reasoning, so that text waits for it."""
        call = self._call(inner(part, "functionCall", at), f"{at}.functionCall") if "functionCall" in part else None
        signed = signatures.unpack(part.get("thoughtSignature"), call.id if call else "")
        self._request.add("assistant", [Reasoning(text, signature) for signature, text in signed])
        if call:
            self._end_text()
            self._request.add("assistant", [call])
        elif not part.get("thought") and (content := _content(part, at)):
            if isinstance(content, Text):
                self._text.append(content.text)
            else:
                self._images.append(content)

    def _call(self, call: Json, at: str) -> ToolCall:
        self._calls += 1
        name, id = need(call, "name", str, at), maybe(call, "id", str, at)
        if not id or id in self._waiting[name]:
            id = f"call_{self._calls}"
        self._waiting[name][id] = None
        return ToolCall(id, self._tools.name(name), maybe(call, "args", dict, at) or {}, f"{at}.args")

    def _user_part(self, part: Json, at: str) -> Part | None:
        if "functionResponse" not in part:
            return _content(part, at)
        result, at = inner(part, "functionResponse", at), f"{at}.functionResponse"
        waiting, id = self._waiting[need(result, "name", str, at)], maybe(result, "id", str, at) or ""
        if id in waiting:
            del waiting[id]
        elif waiting:
            id, _ = waiting.popitem(last=False)
        response = maybe(result, "response", dict, at) or {}
        is_wrapped = len(response) == 1 and response.keys() <= {"output", "result", "error"}
        value = next(iter(response.values())) if is_wrapped else response
        media = (_content(one, where) for one, where in each(result, "parts", at))
        text = Text(value if type(value) is str else piecewise.json_text(value))
        return ToolResult(id, [text, *filter(None, media)], is_error=is_wrapped and bool(response.get("error")))


def _content(part: Json, at: str) -> Text | Media | None:
    if "inlineData" in part:
        blob, at = inner(part, "inlineData", at), f"{at}.inlineData"
        mime, data = need(blob, "mimeType", str, at), fields.standard_base64(need(blob, "data", str, at))
        if mime.startswith("audio/"):
            return Media("audio", at, mime, data)
        return decoding.base64_media(_kind(mime, at), mime, data, at)
    if "fileData" in part:
        file, at = inner(part, "fileData", at), f"{at}.fileData"
        if stored_file(uri := need(file, "fileUri", str, at)) is not None:
            raise NotConvertible(at, "Send the file itself, as inlineData.")
        mime = maybe(file, "mimeType", str, at) or MIME_TYPES.guess_type(uri.partition("?")[0])[0] or ""
        return decoding.media(_kind(mime, at), uri, at)
    for name in (*_ONLY_GEMINI_PARTS, "functionCall", "functionResponse"):  # the last two, in the wrong role
        if name in part:
            raise NotConvertible(f"{at}.{name}", _NEEDS_GEMINI)
    return Text(text) if (text := maybe(part, "text", str, at)) else None


def _kind(mime: str, at: str) -> Literal["image", "document"]:
    if not mime.startswith(("image/", "text/", "application/pdf")):
        raise NotConvertible(at, _NEEDS_GEMINI)
    return "image" if mime.startswith("image/") else "document"
