"""Bedrock's Converse requests, from the intermediate form."""

import re
from itertools import count as counter

from providers.formats.common import claude, emulation, encoding, piecewise, settings
from providers.formats.common.encoding import plain_id, present
from providers.formats.common.ir import (
    CanonicalRequest,
    EncodeContext,
    Json,
    Media,
    NotConvertible,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Ttl,
)

_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop_sequences": "stopSequences",
}
_OFFICE = "application/vnd.openxmlformats-officedocument."
_MEDIA_FORMATS = {
    **{f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")},
    **{f"audio/{name}": name for name in ("mp3", "wav")},
    "image/jpg": "jpeg",
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    _OFFICE + "wordprocessingml.document": "docx",
    _OFFICE + "spreadsheetml.sheet": "xlsx",
}


def encode(request: CanonicalRequest, context: EncodeContext) -> Json:
    facts = context.facts
    if facts.claude:
        request = claude.with_enforceable_output(request, context)
    elif request.output and (request.output.schema is None or facts.converse_structured_output is False):
        request = emulation.output_as_tool(request, context)
    turns = encoding.opened_by_user(encoding.alternating(request))
    system = [part for part in request.system if part.text.strip()]
    marks = encoding.breakpoints(request, system, turns, context.breakpoints) if facts.converse_cache_points else {}
    # There is no choice of "none", and tool blocks are refused without tools: so past calls are then told as text.
    blocks = _Blocks(context, with_tools=bool(request.tools) and request.tool_choice != "none")
    body: Json = {}
    if blocks.with_tools:
        body["toolConfig"] = _tool_config(request, context, marks)
        if request.tool_choice == "required" and "toolChoice" not in body["toolConfig"]:
            turns = encoding.with_user_text(turns, settings.ask_for_call(request.forced_tool, context))
    if not facts.prefill or request.thinking:
        turns = encoding.ended_by_user(turns, context)
    body |= present(
        system=[block for part in system for block in ({"text": part.text}, *_cache_point(marks.get(part)))]
    )
    messages = body["messages"] = list[Json]()
    for turn in turns:
        content = [block for part in turn.parts for block in (*blocks.of(part), *_cache_point(marks.get(part)))]
        encoding.append(messages, turn.role, "content", content + blocks.take_shown())
    if messages and messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # a prefill may not end with white space
    if (output := request.output) and output.schema is not None:
        fitted = claude.output_schema(output.schema, context) if facts.claude else output.schema
        schema = present(schema=piecewise.json_text(fitted), name=output.name, description=output.description)
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
    return body | _settings(request, context, body)


def _tool_config(request: CanonicalRequest, context: EncodeContext, marks: encoding.Breakpoints) -> Json:
    facts, forced = context.facts, request.forced_tool
    can_force = facts.forced_tool_choice is not False and facts.tool_choice is not False
    is_alone = forced and can_force and not facts.converse_tool_fields  # "any" then stands for its name
    tools: list[Json] = []
    for tool in request.tools:
        if is_alone and tool.name != forced:
            continue
        if tool.strict and not facts.converse_strict_tools:
            context.drop("tools.strict")
        schema, strict = claude.tool_schema(tool.schema, tool.strict and bool(facts.converse_strict_tools), context)
        spec = present(name=tool.name, description=tool.description.strip(), inputSchema={"json": schema})
        tools.append({"toolSpec": spec | present(strict=strict or None)})
        tools += _cache_point(marks.get(tool) if facts.converse_tool_cache_points else None)
    if request.parallel_tools is False and not context.output_tool:
        context.drop("parallel_tool_calls")
    if request.tool_choice != "required" or not can_force:
        return {"tools": tools}
    return {"tools": tools, "toolChoice": {"tool": {"name": forced}} if forced and not is_alone else {"any": {}}}


def _settings(request: CanonicalRequest, context: EncodeContext, body: Json) -> Json:
    """They are fitted under their names in Messages. What Converse has no place for goes to the model as it is."""
    facts, messages = context.facts, body["messages"]
    fields = present(max_tokens=request.max_tokens, stop_sequences=[stop for stop in request.stop if stop])
    fields |= context.tuning(request, "temperature", "top_p", *(["top_k"] if facts.claude else []))
    if facts.claude and (thinking := claude.thinking(request, context)):
        fields |= thinking | {"max_tokens": claude.max_tokens(request, context)}
    settings.fit_output_limit(fields, "max_tokens", context)
    if facts.claude:
        claude.fit_settings(
            fields,
            context,
            forces_call="toolChoice" in body.get("toolConfig", ()),
            in_unsigned_tool_turn=lambda: _in_unsigned_tool_turn(messages),
        )
        replays = any("reasoningContent" in block for message in messages for block in message["content"])
        if facts.binds_thinking and replays and claude.allow_dropped_thinking(fields, context):
            fields["anthropic_beta"] = [claude.BINDING_FLAG]
    else:
        settings.fit_sampling(fields, context, thinking=False, max_temperature=1)
        if request.thinking:
            context.drop("reasoning")
        if facts.stop_sequences is False or not all(str(stop).strip() for stop in request.stop):
            settings.stop_in_gateway(fields.pop("stop_sequences", []), context, "stop")
    inference = present(**{theirs: fields.pop(ours, None) for ours, theirs in _INFERENCE.items()})
    return present(inferenceConfig=inference, additionalModelRequestFields=fields)


def _cache_point(ttl: Ttl | None) -> list[Json]:
    return [{"cachePoint": present(type="default", ttl=ttl if ttl == "1h" else None)}] if ttl else []


def _in_unsigned_tool_turn(messages: list[Json]) -> bool:
    unsigned = False
    for message in reversed(messages):
        if message["role"] == "assistant":
            unsigned = "reasoningContent" not in message["content"][0]
        elif "toolResult" not in message["content"][0]:
            break
    return unsigned


class _Blocks:
    def __init__(self, context: EncodeContext, *, with_tools: bool) -> None:
        self.with_tools = with_tools
        self._context = context
        self._documents = counter(1)
        self._shown: list[Json] = []

    def take_shown(self) -> list[Json]:
        """The images of the last results, for a model that takes none inside a result."""
        shown, self._shown = self._shown, []
        return shown

    def of(self, part: Part) -> list[Json]:
        if isinstance(part, Text):
            return [{"text": part.text}] if part.text.strip() else []
        if isinstance(part, Media):
            return [self._media(part)]
        if isinstance(part, Reasoning):
            if not (signature := self._context.own_signature(part, "converse")):
                return []
            if signature.kind == "redacted":
                return [{"reasoningContent": {"redactedContent": signature.data}}]
            signed = {"reasoningText": {"text": part.text, "signature": signature.data}}
            return [{"reasoningContent": signed}] if signature.data else []
        if isinstance(part, ToolCall):
            if not self.with_tools:
                arguments_text = encoding.arguments_text(part, self._context)
                return [{"text": f"[Called {part.name} ({part.id}) with {arguments_text}]"}]
            arguments = encoding.arguments_object(part)
            return [{"toolUse": {"toolUseId": plain_id(part.id), "name": part.name, "input": arguments}}]
        return self._result(part)

    def _result(self, part: ToolResult) -> list[Json]:
        facts = self._context.facts
        content = [block for inner in part.parts for block in self.of(inner)]
        if not self.with_tools:
            return [{"text": f"[{'Error' if part.is_error else 'Result'} of {part.id}]"}, *content]
        if not facts.converse_tool_result_images:
            self._shown += [block for block in content if "image" in block]
            content = [block for block in content if "image" not in block]
        status = "error" if part.is_error else None
        if status and not facts.converse_tool_fields:
            content, status = [{"text": "Error:"}, *content], None
        content = content or [{"text": "(no output)"}]
        return [{"toolResult": present(toolUseId=plain_id(part.id), content=content, status=status)}]

    def _media(self, part: Media) -> Json:
        if part.url or part.mime not in _MEDIA_FORMATS:
            raise NotConvertible(part.at)
        block: Json = {"format": _MEDIA_FORMATS[part.mime], "source": {"bytes": part.data}}
        if part.kind == "document":  # names must be unique, and of few kinds of character
            words = re.findall(r"[A-Za-z0-9-]+", part.name[:100]) or ["document"]
            block["name"] = f"{' '.join(words)} ({next(self._documents)})"
        return {part.kind: block}
