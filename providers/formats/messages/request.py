"""Anthropic's Messages requests, to and from the intermediate form."""

import hashlib

from providers.formats.common import claude, decoding, encoding, piecewise, reasoning_tokens, settings
from providers.formats.common.decoding import ToolDecoder, marker, maybe, need, objects
from providers.formats.common.encoding import cache_control, plain_id, present
from providers.formats.common.ir import (
    MARKDOWN_IMAGE,
    CanonicalRequest,
    ClientTool,
    EncodeContext,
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

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_KNOWN = frozenset(
    """model messages system stream tools tool_choice max_tokens stop_sequences thinking output_config output_format
    context_management metadata service_tier speed diagnostics cache_control cache_salt""".split()  # noqa: SIM905
)
_REFUSED = ("mcp_servers", "container", "thread", "resumption", "compaction", "inference_geo")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def decode(body: Json) -> CanonicalRequest:
    request = decoding.start(body, _KNOWN, _REFUSED)
    tools = ToolDecoder(request)
    for tool, at in objects(body, "tools"):
        _decode_tool(tools, tool, at)
    for block, at in _blocks(body, "system", ""):
        if text := decoding.without_billing_line(need(block, "text", str, at)):
            request.system.append(Text(text, marker(block)))
    config = maybe(body, "output_config", dict) or {}
    level = maybe(config, "effort", str, "output_config")
    for message, at in objects(body, "messages"):
        role = message.get("role")
        if role not in ("system", "user", "assistant"):
            raise NotConvertible(f"{at}.role")
        blocks = _blocks(message, "content", at)
        parts = [part for block, place in blocks for part in _decode(request, tools, role, block, place)]
        if role == "assistant":
            _add_answer(request, parts, at)
        else:
            request.add(role, parts)
        if "output_config" in message:
            level = maybe(maybe(message, "output_config", dict, at) or {}, "effort", str, at) or level
        if message.get("clear_at") not in (None, "never"):
            request.dropped.append("messages.clear_at")
    request.prefill = bool(request.turns) and request.turns[-1].role == "assistant"
    if choice := maybe(body, "tool_choice", dict):
        tools.choose_anthropic(choice)
        request.parallel_tools = False if choice.get("disable_parallel_tool_use") else None
    if form := maybe(config, "format", dict, "output_config") or maybe(body, "output_format", dict):
        schema = need(form, "schema", dict, "output_config.format")
        request.output = OutputFormat("output_config.format", schema, strict=_all_required(schema))
    thinking = maybe(body, "thinking", dict) or {}
    if thinking.get("type") != "disabled":
        request.thinking, request.effort = bool(thinking or level), level
        request.budget = maybe(thinking, "budget_tokens", int, "thinking")
        request.summary = bool(thinking) and thinking.get("display") != "omitted"
    else:
        request.thinking_disabled = True
    for edit, _ in objects(maybe(body, "context_management", dict) or {}, "edits", "context_management"):
        if edit.get("keep") != "all":
            request.dropped.append("context_management")
    request.max_tokens = maybe(body, "max_tokens", int)
    if request.max_tokens == 0:  # it only warms the cache; other formats would take that for no limit
        request.max_tokens = 1
    request.stop = maybe(body, "stop_sequences", list) or []
    return request


def _add_answer(request: CanonicalRequest, parts: list[Part], at: str) -> None:
    """An image that the gateway wrote as Markdown becomes an image again."""
    images = [part for part in parts if type(part) is Text and part.text.startswith(f"{MARKDOWN_IMAGE}data:image/")]
    if not images:
        request.add("assistant", parts)
        return
    request.add("assistant", [part for part in parts if part not in images])
    urls = [image.text.removeprefix(MARKDOWN_IMAGE).removesuffix(")") for image in images]
    decoding.add_generated_images(request, urls, at)


def _all_required(schema: object) -> bool:
    """Whether OpenAI's strict mode, which is narrower than Anthropic's, would accept a schema."""
    if type(schema) is list:
        return all(map(_all_required, schema))
    if type(schema) is not dict:
        return True
    if schema.get("type") == "object":
        names, required = schema.get("properties", {}), schema.get("required", [])
        if schema.get("additionalProperties") is not False or type(names) is not dict or type(required) is not list:
            return False
        if len(names) != len(required):
            return False
    return all(map(_all_required, schema.values()))


def _decode_tool(tools: ToolDecoder, tool: Json, at: str) -> None:
    if str(tool.get("type")).startswith("tool_search_tool"):
        return  # deferred tools are all sent from the start
    if tool.get("type") not in (None, "custom"):
        raise NotConvertible(f"tools.{decoding.label(tool['type'])}")
    schema = decoding.object_schema(need(tool, "input_schema", dict, at))
    description = maybe(tool, "description", str, at) or ""
    if examples := tool.get("input_examples"):
        description = piecewise.join("\n\nExample inputs: ", [description, piecewise.json_text(examples)])
    strict = bool(tool.get("strict")) and _all_required(schema)
    tools.add(ClientTool(need(tool, "name", str, at)), Tool("", description, schema, strict, marker(tool)))


def _blocks(holder: Json, name: str, at: str) -> list[tuple[Json, str]]:
    if type(text := holder.get(name)) is str:
        return [({"type": "text", "text": text}, at)]
    return list(objects(holder, name, at))


def _decode(request: CanonicalRequest, tools: ToolDecoder, role: str, block: Json, at: str) -> list[Part]:
    match block.get("type"), role:
        case "text", _:
            return [Text(need(block, "text", str, at), marker(block))]
        case "thinking", "assistant":
            return [
                Reasoning(need(block, "thinking", str, at), reasoning_tokens.read(block.get("signature"), "messages"))
            ]
        case "redacted_thinking", "assistant":
            return [Reasoning("", reasoning_tokens.read(block.get("data"), "messages", "redacted"))]
        case "tool_use", "assistant":
            name = tools.name(need(block, "name", str, at))
            return [ToolCall(need(block, "id", str, at), name, need(block, "input", dict, at), at, marker(block))]
        case "tool_result", "user":
            parts: list[Text | Media]
            if type(text := block.get("content")) is str:
                parts, cache = [Text(text)], marker(block)
            else:
                blocks = _blocks(block, "content", at)
                parts = [part for inner, place in blocks for part in _decode_content(request, tools, inner, place)]
                cache = marker(block) or next((part.cache for part in parts if part.cache), None)
            return [ToolResult(need(block, "tool_use_id", str, at), parts, bool(block.get("is_error")), cache)]
        case "tool_addition", "system" if need(block, "tool", dict, at).get("type") == "tool_reference":
            name = need(block["tool"], "name", str, at)
            return [Text(f"The tool {tools.name(name)} is available.", marker(block))]
        case _, "user":
            return [*_decode_content(request, tools, block, at)]
    raise NotConvertible(at)


def _decode_content(request: CanonicalRequest, tools: ToolDecoder, block: Json, at: str) -> list[Text | Media]:
    kind = block.get("type")
    if kind == "text":
        return [Text(need(block, "text", str, at), marker(block))]
    if kind == "tool_reference":  # deferred tools are all sent from the start
        return [Text(f"The tool {tools.name(need(block, 'tool_name', str, at))} is available.", marker(block))]
    if kind not in ("image", "document"):
        raise NotConvertible(at)
    source, place = need(block, "source", dict, at), f"{at}.source"
    title = maybe(block, "title", str, at) or ""
    if (maybe(block, "citations", dict, at) or {}).get("enabled"):
        raise NotConvertible(f"{at}.citations")
    match source.get("type"):
        case "base64":
            mime, data = need(source, "media_type", str, place), need(source, "data", str, place)
            part = decoding.base64_media(kind, mime, data, at, title)
        case "url":
            part = decoding.media(kind, need(source, "url", str, place), at, title)
        case "text":
            part = decoding.text_document(need(source, "data", str, place), title)
        case "content" if all(inner.get("type") == "text" for inner, _ in _blocks(source, "content", place)):
            texts = [need(inner, "text", str, where) for inner, where in _blocks(source, "content", place)]
            part = decoding.text_document(piecewise.join("\n\n", texts), title)
        case _:
            raise NotConvertible(place)
    part.cache = marker(block)
    context = maybe(block, "context", str, at)
    return [Text(context), part] if context else [part]


def encode(request: CanonicalRequest, context: EncodeContext) -> Json:
    request = claude.with_enforceable_output(request, context)
    turns = encoding.alternating(request)
    system = [part for part in request.system if part.text.strip()]
    marks = encoding.breakpoints(request, system, turns, context.breakpoints)
    messages: list[Json] = []
    for turn in turns:
        blocks = [block | cache_control(marks.get(part)) for part in turn.parts if (block := _block(part, context))]
        encoding.append(messages, turn.role, "content", blocks)
    body: Json = {"model": context.model, "max_tokens": claude.max_tokens(request, context)}
    if request.tools:
        body["tools"] = [
            present(name=t.name, description=t.description, input_schema=t.schema, strict=t.strict or None)
            | cache_control(marks.get(t))
            for t in request.tools
        ]
        if request.tool_choice or request.parallel_tools is False:
            kind = "any" if request.tool_choice == "required" else request.tool_choice or "auto"
            body["tool_choice"] = present(
                type="tool" if request.forced_tool else kind,
                name=request.forced_tool,
                disable_parallel_tool_use=(request.parallel_tools is False and kind != "none") or None,
            )
    body |= present(system=[{"type": "text", "text": part.text} | cache_control(marks.get(part)) for part in system])
    body["messages"] = messages
    body |= claude.thinking(request, context) | context.tuning(request, *settings.SAMPLING)
    if output := request.output:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": output.schema}
    if request.user:  # hashed: an address or a long value is refused
        body["metadata"] = {"user_id": hashlib.sha256(request.user.encode()).hexdigest()}
    return body | present(stop_sequences=request.stop, stream=context.streamed or None)


def in_unsigned_tool_turn(messages: list[Json]) -> bool:
    """Whether a tool loop is under way that did not begin with thinking, which then cannot be switched on."""
    unsigned = answered = False
    for message in reversed(messages):
        content = message.get("content")
        kinds = [block.get("type") for block in content] if type(content) is list else []
        if message["role"] != "assistant":
            answered |= "tool_result" in kinds  # messages in a row are one turn
        elif answered or message is messages[-1]:
            unsigned, answered = not kinds or kinds[0] not in THINKING_BLOCKS, False
        else:
            break
    return unsigned


def _block(part: Part, context: EncodeContext) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} if part.text.strip() else None
    if isinstance(part, ToolCall):
        arguments = encoding.arguments_object(part)
        return {"type": "tool_use", "id": plain_id(part.id), "name": part.name, "input": arguments}
    if isinstance(part, ToolResult):
        content = [block for inner in part.parts if (block := _block(inner, context))]
        result = {"type": "tool_result", "tool_use_id": plain_id(part.id)}
        return result | present(content=content, is_error=part.is_error or None)
    if isinstance(part, Reasoning):
        if not (signature := context.own_signature(part, "messages")) or (
            not signature.data and not context.quirks.takes_unsigned_thinking
        ):
            return None
        if signature.kind == "redacted":
            return {"type": "redacted_thinking", "data": signature.data}
        return {"type": "thinking", "thinking": part.text, "signature": signature.data}
    mime = "image/jpeg" if part.mime == "image/jpg" else part.mime
    if part.data and mime not in (_IMAGE_TYPES if part.kind == "image" else ("application/pdf",)):
        raise NotConvertible(part.at)
    source = {"type": "url", "url": part.url} if part.url else {"type": "base64", "media_type": mime, "data": part.data}
    return present(type=part.kind, source=source, title=part.name if part.kind == "document" else None)
