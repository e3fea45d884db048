"""Chat Completions requests, to and from the intermediate form."""

import msgspec

from providers.formats.common import decoding, encoding, reasoning_tokens
from providers.formats.common.decoding import ToolDecoder, marker, maybe, need, objects
from providers.formats.common.encoding import joined, present
from providers.formats.common.ir import (
    CanonicalRequest,
    EncodeContext,
    InvalidRequest,
    Json,
    Media,
    NotConvertible,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

_KNOWN = frozenset(
    """model messages stream stream_options tools tool_choice parallel_tool_calls response_format max_tokens
    max_completion_tokens stop reasoning_effort n modalities user safety_identifier metadata store service_tier
    system prediction prompt_cache_key cache_control cache_salt""".split()  # noqa: SIM905
)
_REFUSED = (
    *("audio", "logit_bias", "logprobs", "top_logprobs", "web_search_options", "moderation"),
    *("functions", "function_call", "guided_json", "guided_regex", "guided_choice", "structured_outputs", "grammar"),
)


def decode(body: Json) -> CanonicalRequest:
    request = decoding.start(body, _KNOWN, _REFUSED)
    if body.get("n") not in (None, 1):
        raise NotConvertible("n")
    request.wants_images = body.get("modalities") in (["image"], ["image", "text"], ["text", "image"])
    if body.get("modalities") not in (None, ["text"]) and not request.wants_images:
        raise NotConvertible("modalities")
    tools = ToolDecoder(request)
    for tool, at in objects(body, "tools"):
        # Cursor also declares tools as Messages and Responses do.
        if "input_schema" in tool:
            tools.add_openai("function", tool | {"parameters": tool["input_schema"]}, at)
            continue
        kind = need(tool, "type", str, at)
        spec = maybe(tool, kind, dict, at) or (tool if "name" in tool else {})
        tools.add_openai(kind, present(cache_control=tool.get("cache_control")) | spec, f"{at}.{decoding.label(kind)}")
    if system := body.get("system"):
        _decode_message(request, tools, {"role": "system", "content": system}, "system")
    for message, at in objects(body, "messages"):
        _decode_message(request, tools, message, at)
    if type(choice := body.get("tool_choice")) is dict and choice.get("type") in ("auto", "any", "none", "tool"):
        tools.choose_anthropic(choice)
    else:
        tools.choose_openai(choice)
    request.parallel_tools = maybe(body, "parallel_tool_calls", bool)
    form = maybe(body, "response_format", dict) or {}
    details = maybe(form, "json_schema", dict, "response_format") or {}
    request.output = decoding.openai_output(form, details, "response_format")
    request.max_tokens = maybe(body, "max_completion_tokens", int) or maybe(body, "max_tokens", int)
    request.stop = [body["stop"]] if type(body.get("stop")) is str else maybe(body, "stop", list) or []
    decoding.set_effort(request, maybe(body, "reasoning_effort", str))
    request.summary = request.thinking
    request.cache_key = maybe(body, "prompt_cache_key", str)
    request.user = maybe(body, "safety_identifier", str) or maybe(body, "user", str)
    return request


def _decode_message(request: CanonicalRequest, tools: ToolDecoder, message: Json, at: str) -> None:
    role = message.get("role")
    message, calls = _take_tool_blocks(request, tools, message, at)
    content = _decode_content(message, at)
    for name in ("audio", "function_call"):
        if message.get(name):
            raise NotConvertible(f"{at}.{name}")
    if role == "tool":
        cache = marker(message) or next((part.cache for part in content if part.cache), None)
        id = reasoning_tokens.bare_id(maybe(message, "tool_call_id", str, at) or "")
        request.add("user", [ToolResult(id, content, cache=cache)])
        return
    if role not in ("system", "developer", "user", "assistant"):
        raise NotConvertible(f"{at}.role")
    if message.get("name"):
        request.dropped.append("messages.name")
    parts: list[Text | Media | ToolCall] = [*content, *calls]
    reasoning: list[Part] = []
    if role == "assistant":
        if refusal := maybe(message, "refusal", str, at):
            parts.append(Text(refusal))
        for call, place in objects(message, "tool_calls", at):
            kind = "custom" if call.get("type") == "custom" else "function"
            id = reasoning_tokens.bare_id(maybe(call, "id", str, place) or "")
            parts.append(tools.call(id, kind, need(call, kind, dict, place), f"{place}.{kind}"))
            parts[-1].cache = marker(call)
        reasoning += [Reasoning(text, signature) for signature, text in signed_reasoning_in(message)]
        if not reasoning and (text := maybe(message, "reasoning_content", str, at)):
            reasoning.append(Reasoning(text))
    if parts:
        parts[-1].cache = parts[-1].cache or marker(message)
    request.add("system" if role == "developer" else role, [*reasoning, *parts])
    if role == "assistant" and message.get("images"):
        images = [need(image, "image_url", dict, place) for image, place in objects(message, "images", at)]
        urls = [need(image, "url", str, f"{at}.images") for image in images]
        decoding.add_generated_images(request, urls, f"{at}.images")


def _take_tool_blocks(
    request: CanonicalRequest, tools: ToolDecoder, message: Json, at: str
) -> tuple[Json, list[ToolCall]]:
    """Cursor writes calls and results as Messages does. Adds the results, and returns the rest and the calls."""
    if type(message.get("content")) is not list:
        return message, []
    rest, calls = [], []
    for block, place in objects(message, "content", at):
        match block.get("type"), message.get("role"):
            case "tool_use", "assistant":
                id, name = reasoning_tokens.bare_id(need(block, "id", str, place)), need(block, "name", str, place)
                calls.append(ToolCall(id, tools.name(name), need(block, "input", dict, place), place, marker(block)))
            case "tool_result", "user":
                id = reasoning_tokens.bare_id(need(block, "tool_use_id", str, place))
                parts = _decode_content(block | {"role": "tool"}, place)
                request.add("user", [ToolResult(id, parts, bool(block.get("is_error")), marker(block))])
            case _:
                rest.append(block)
    return message | {"content": rest}, calls


def signed_reasoning_in(message: Json) -> list[reasoning_tokens.SignedReasoning]:
    """The reasoning that the gateway put in an assistant message."""
    found = []
    for call in message["tool_calls"] if type(message.get("tool_calls")) is list else ():
        if type(call) is dict and type(call.get("id")) is str:
            found += reasoning_tokens.in_id(call["id"])
    for detail in message["reasoning_details"] if type(message.get("reasoning_details")) is list else ():
        if is_our_detail(detail):
            found += reasoning_tokens.unpack(detail["data"])
    return found


def is_our_detail(detail: object) -> bool:
    return type(detail) is dict and type(detail.get("data")) is str and detail["data"].startswith(reasoning_tokens.MARK)


def _decode_content(message: Json, at: str) -> list[Text | Media]:
    if type(content := message.get("content")) is str:
        return [Text(content)] if content else []
    parts = []
    for block, place in objects(message, "content", at):
        part: Text | Media
        match kind := block.get("type"):
            case "text" | "refusal":
                part = Text(need(block, kind, str, place))
            case _ if message.get("role") not in ("user", "tool"):
                raise NotConvertible(place)
            case "image_url":
                image = block.get(kind)
                image = {"url": image} if type(image) is str else need(block, kind, dict, place)
                part = decoding.media("image", need(image, "url", str, f"{place}.image_url"), place)
                if type(part) is Media:
                    part.detail = maybe(image, "detail", str, place) or ""
            case "image":  # Cursor's
                source = need(block, "source", dict, place)
                url = decoding.data_url(source.get("media_type"), maybe(source, "data", str, place) or "")
                part = decoding.media("image", maybe(source, "url", str, place) or url, place)
            case "input_audio":
                audio = need(block, kind, dict, place)
                mime = f"audio/{need(audio, 'format', str, place)}"
                if not (data := need(audio, "data", str, place)):
                    raise InvalidRequest(f"{place} has no data", place)
                part = Media("audio", place, mime, data)
            case "file":
                file = need(block, kind, dict, place)
                if file.get("file_id"):
                    raise NotConvertible(f"{place}.file.file_id")
                name = maybe(file, "filename", str, place) or ""
                part = decoding.media("document", need(file, "file_data", str, f"{place}.file"), place, name)
            case _:
                raise NotConvertible(place)
        part.cache = marker(block)
        parts.append(part)
    return parts


def encode(request: CanonicalRequest, context: EncodeContext) -> Json:
    quirks = context.quirks
    turns = request.turns if quirks.any_turn_order else encoding.alternating(request, keep_blank=True)
    marks = encoding.breakpoints(request, request.system, turns, False) if quirks.chat_cache_markers else {}
    messages = [{"role": "system", "content": _content([*request.system], marks)}] if joined(request.system) else []
    shown: list[Part] = []  # a tool message holds only text, so its media wait for the next user message
    for turn in turns:
        rest = []
        for part in turn.parts:
            if type(part) is ToolResult:
                content: str | list[Json] = encoding.result_text(part)
                if part in marks:
                    content = [{"type": "text", "text": content} | encoding.cache_control(marks[part])]
                messages.append({"role": "tool", "tool_call_id": part.id, "content": content})
                shown += [inner for inner in part.parts if type(inner) is Media]
            else:
                rest.append(part)
        if rest and turn.role == "user":
            rest, shown = shown + rest, []
        elif rest and shown:
            messages.append({"role": "user", "content": _content(shown, marks)})
            shown = []
        if rest and turn.role == "assistant":
            messages.append(_assistant(rest, context))
        elif rest:
            messages.append({"role": turn.role, "content": _content(rest, marks)})
    if shown:
        messages.append({"role": "user", "content": _content(shown, marks)})
    body: Json = {"model": context.model, "messages": messages}
    if request.tools:
        functions = [
            present(name=tool.name, description=tool.description, parameters=tool.schema, strict=tool.strict or None)
            for tool in request.tools
        ]
        forced = request.forced_tool and {"type": "function", "function": {"name": request.forced_tool}}
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        body |= present(tool_choice=forced or request.tool_choice, parallel_tool_calls=request.parallel_tools)
    if (output := request.output) and output.schema is not None:
        details = present(name=output.name, description=output.description, strict=output.strict)
        body["response_format"] = {"type": "json_schema", "json_schema": details | {"schema": output.schema}}
    elif output:
        body["response_format"] = {"type": "json_object"}
    if request.max_tokens:
        body[quirks.max_tokens_field] = request.max_tokens
    common = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
    body |= context.tuning(request, *common, *quirks.extra_tuning)
    body |= present(stop=request.stop, reasoning_effort=encoding.effort(request, context))
    if context.streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _assistant(parts: list[Part], context: EncodeContext) -> Json:
    message: Json = {"role": "assistant", "content": joined(parts, "")}
    extra: Json = {}
    for part in parts:
        if type(part) is ToolCall:
            function = {"name": part.name, "arguments": encoding.arguments_text(part, context)}
            call = {"id": part.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call | extra)
            message["content"], extra = message["content"] or None, {}
        elif type(part) is Reasoning and (signature := context.own_signature(part, "chat")):
            if signature.kind == "extra_content":
                try:
                    extra = {signature.kind: msgspec.json.decode(signature.data)}
                except (ValueError, RecursionError):
                    context.dropped.append("reasoning.history")
            if part.text and context.quirks.takes_reasoning_text:
                name = "reasoning" if signature.kind == "reasoning" else "reasoning_content"
                message[name] = message.get(name, "") + part.text
    return message


def _content(parts: list[Part], marks: encoding.Breakpoints) -> str | list[Json]:
    if all(type(part) is Text and part not in marks for part in parts):
        return joined(parts)
    return [_block(part) | encoding.cache_control(marks.get(part)) for part in parts if isinstance(part, Text | Media)]


def _block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.kind == "image":
        detail = "high" if part.detail == "original" else part.detail
        return {"type": "image_url", "image_url": present(url=decoding.url_of(part), detail=detail)}
    if part.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.mime.partition("/")[2]}}
    if part.url:
        raise NotConvertible(part.at)
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": decoding.url_of(part)}}
