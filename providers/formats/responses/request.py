"""Responses requests, to and from the intermediate form."""

from providers.formats.common import decoding, encoding, piecewise, reasoning_tokens, settings
from providers.formats.common.decoding import ToolDecoder, marker, maybe, need, objects
from providers.formats.common.encoding import joined, plain_id, present
from providers.formats.common.ir import (
    CanonicalRequest,
    ClientTool,
    EncodeContext,
    Json,
    Loss,
    Media,
    NotConvertible,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from providers.formats.responses.adapt import without_optional_search

_KNOWN = frozenset(
    """model input instructions stream stream_options tools tool_choice parallel_tool_calls text reasoning include
    max_output_tokens max_tool_calls truncation store metadata client_metadata user safety_identifier service_tier
    prompt_cache_key cache_control cache_salt""".split()  # noqa: SIM905
)
_REFUSED = ("previous_response_id", "conversation", "prompt", "background", "top_logprobs", "moderation")
_MIN_OUTPUT_TOKENS = 16
_TOOL_SEARCH = ClientTool("tool_search", searches_tools=True)


def item_type(item: Json) -> object:
    return item.get("type") or ("message" if "role" in item else "item_reference" if "id" in item else None)


def decode(body: Json) -> CanonicalRequest:
    request = decoding.start(body, _KNOWN, _REFUSED)
    if "message.output_text.logprobs" in (maybe(body, "include", list) or ()):
        raise NotConvertible("include")
    if body.get("truncation") == "auto":
        request.dropped.append("truncation")
    if (pruned := without_optional_search(body)) is not None:
        body, request.loss = pruned, Loss.DEMAND
        request.dropped.append("tools.web_search")
    tools = ToolDecoder(request)
    _decode_tools(tools, body, "")
    if instructions := maybe(body, "instructions", str):
        request.system.append(Text(instructions))
    if type(body.get("input")) is str:
        request.add("user", [Text(body["input"])])
    else:
        for item, at in objects(body, "input"):
            _decode_item(request, tools, item, at)
    tools.choose_openai(body.get("tool_choice"))
    request.parallel_tools = maybe(body, "parallel_tool_calls", bool)
    text = maybe(body, "text", dict) or {}
    form = maybe(text, "format", dict, "text") or {}
    request.output = decoding.openai_output(form, form, "text.format")
    if (verbosity := maybe(text, "verbosity", str, "text")) not in (None, "medium"):
        request.tuning["verbosity"] = verbosity
    reasoning = maybe(body, "reasoning", dict) or {}
    decoding.set_effort(request, maybe(reasoning, "effort", str, "reasoning"))
    request.summary = reasoning.get("summary") not in (None, "none")
    if reasoning.get("mode") not in (None, "standard"):
        request.dropped.append("reasoning.mode")
    request.max_tokens = maybe(body, "max_output_tokens", int)
    request.cache_key = maybe(body, "prompt_cache_key", str)
    request.user = maybe(body, "safety_identifier", str) or maybe(body, "user", str)
    return request


def _decode_tools(tools: ToolDecoder, holder: Json, at: str) -> None:
    for tool, place in objects(holder, "tools", at):
        if tool.get("type") == "tool_search":
            if tool.get("execution") == "client":  # otherwise its deferred tools are all sent from the start
                schema = decoding.object_schema(maybe(tool, "parameters", dict, place))
                tools.add(_TOOL_SEARCH, Tool("", maybe(tool, "description", str, place) or "", schema))
            continue
        if tool.get("type") != "namespace":
            tools.add_openai(tool.get("type"), tool, place)
            continue
        preface = maybe(tool, "description", str, place) or ""
        for inner, inner_place in objects(tool, "tools", place):
            tools.add_openai(inner.get("type"), inner, inner_place, need(tool, "name", str, place), preface)
            preface = ""  # said once: it can be long


def _decode_item(request: CanonicalRequest, tools: ToolDecoder, item: Json, at: str) -> None:
    match kind := item_type(item):
        case "message":
            role = item.get("role")
            if role not in ("system", "developer", "user", "assistant"):
                raise NotConvertible(f"{at}.role")
            parts = _decode_content(item, "content", at, text_only=role != "user")
            request.add("system" if role == "developer" else role, [*parts])
        case "function_call" | "custom_tool_call":
            form = "function" if kind == "function_call" else "custom"
            request.add("assistant", [tools.call(need(item, "call_id", str, at), form, item, at)])
        case "function_call_output" | "custom_tool_call_output":
            parts = _decode_content(item, "output", at, text_only=False)
            cache = marker(item) or next((part.cache for part in parts if part.cache), None)
            request.add("user", [ToolResult(need(item, "call_id", str, at), parts, cache=cache)])
        case "reasoning":
            texts = [*objects(item, "content", at)] or [*objects(item, "summary", at)]
            text = piecewise.join("\n\n", [need(part, "text", str, place) for part, place in texts])
            request.add(
                "assistant", [Reasoning(text, reasoning_tokens.read(item.get("encrypted_content"), "responses"))]
            )
        case "image_generation_call" if result := maybe(item, "result", str, at):
            form = maybe(item, "output_format", str, at) or "png"
            decoding.add_generated_images(request, [decoding.data_url(f"image/{form}", result)], at)
        case "tool_search_call" if item.get("execution") == "client":
            name, arguments = tools.name(_TOOL_SEARCH.name), maybe(item, "arguments", dict, at) or {}
            request.add("assistant", [ToolCall(need(item, "call_id", str, at), name, arguments, at)])
        case "tool_search_call":
            pass
        case "tool_search_output":
            known = len(request.tools)
            _decode_tools(tools, item, at)
            if item.get("execution") == "client":
                found = ", ".join(tool.name for tool in request.tools[known:]) or "none"
                request.add("user", [ToolResult(need(item, "call_id", str, at), [Text(f"New tools: {found}.")])])
        case "additional_tools":
            _decode_tools(tools, item, at)
        case _:
            raise NotConvertible(f"input.{decoding.label(kind)}")


def _decode_content(item: Json, name: str, at: str, *, text_only: bool) -> list[Text | Media]:
    if type(item.get(name)) is str:
        return [Text(item[name])]
    parts = []
    for block, place in objects(item, name, at):
        part: Text | Media
        match block.get("type"):
            case "input_text" | "output_text" | "text":
                part = Text(need(block, "text", str, place))
            case "refusal":
                part = Text(need(block, "refusal", str, place))
            case _ if block.get("file_id"):
                raise NotConvertible(f"{place}.file_id")
            case "input_image" if not text_only:
                part = decoding.media("image", need(block, "image_url", str, place), place)
                if type(part) is Media:
                    part.detail = maybe(block, "detail", str, place) or ""
            case "input_file" if not text_only:
                source = maybe(block, "file_url", str, place) or need(block, "file_data", str, place)
                part = decoding.media("document", source, place, maybe(block, "filename", str, place) or "")
            case _:
                raise NotConvertible(place)
        part.cache = marker(block)
        parts.append(part)
    return parts


def encode(request: CanonicalRequest, context: EncodeContext) -> Json:
    settings.stop_in_gateway(request.stop, context, "stop")
    turns = encoding.ended_by_user(request.turns, context) if request.prefill else request.turns
    items: list[Json] = []
    for turn in turns:
        has_calls = any(type(part) is ToolCall for part in turn.parts)
        content: list[Json] | None = None  # of the message being filled
        for index, part in enumerate(turn.parts):
            if isinstance(part, Text | Media) and turn.role != "assistant":
                if content is None:
                    content = []
                    items.append({"type": "message", "role": turn.role, "content": content})
                content.append(_block(part))
            elif type(part) is Reasoning and index == len(turn.parts) - 1:
                context.dropped.append("reasoning.history")  # refused unless what it led to follows it
            elif item := _item(part, context):
                if context.facts.phase and item["type"] == "message":
                    item["phase"] = "commentary" if has_calls else "final_answer"
                items.append(item)
                content = None
    body: Json = {"model": context.model} | present(instructions=joined(request.system)) | {"input": items}
    if request.tools:
        # Unlike the other formats, this one takes a tool for strict unless told otherwise.
        body["tools"] = [
            present(type="function", name=t.name, description=t.description, parameters=t.schema, strict=t.strict)
            for t in request.tools
        ]
        forced = request.forced_tool and {"type": "function", "name": request.forced_tool}
        body |= present(tool_choice=forced or request.tool_choice, parallel_tool_calls=request.parallel_tools)
    tuning = context.tuning(request, "temperature", "top_p", "verbosity")
    text = present(verbosity=tuning.pop("verbosity", None))
    if (output := request.output) and output.schema is not None:
        details = present(type="json_schema", name=output.name, description=output.description, strict=output.strict)
        text["format"] = details | {"schema": output.schema}
    elif output:
        text["format"] = {"type": "json_object"}
    limit = max(request.max_tokens, _MIN_OUTPUT_TOKENS) if request.max_tokens else None
    body |= tuning | present(text=text, max_output_tokens=limit)
    if level := encoding.effort(request, context):
        body["reasoning"] = present(effort=level, summary="auto" if request.summary else None)
    # The client cannot refer to a stored response, so none is left behind.
    return body | present(store=False, stream=context.streamed or None)


def _item(part: Part, context: EncodeContext) -> Json | None:
    if type(part) is Text and part.text:
        return {"type": "message", "role": "assistant", "content": part.text}
    if type(part) is ToolCall:
        arguments = encoding.arguments_text(part, context)
        return {"type": "function_call", "call_id": plain_id(part.id), "name": part.name, "arguments": arguments}
    if type(part) is ToolResult:
        text = encoding.result_text(part)
        media = [_block(inner) for inner in part.parts if type(inner) is Media]
        output = text if not media else [_block(Text(text)), *media] if text else media
        return {"type": "function_call_output", "call_id": plain_id(part.id), "output": output}
    if type(part) is Reasoning and (signature := context.own_signature(part, "responses")):
        # A caller can write a token itself, so an id goes out only with the encrypted content that vouches for it.
        id = signature.id if signature.data else f"rs_{reasoning_tokens.fingerprint(part.text)}"
        item = present(type="reasoning", id=id, encrypted_content=signature.data)
        if signature.kind == "content" and part.text:
            return item | {"summary": [], "content": [{"type": "reasoning_text", "text": part.text}]}
        if signature.data:
            return item | {"summary": [{"type": "summary_text", "text": part.text}] if part.text else []}
    return None


def _block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": decoding.url_of(part), "detail": part.detail or "auto"}
    if part.kind == "audio":
        raise NotConvertible(part.at)
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": decoding.url_of(part)}
