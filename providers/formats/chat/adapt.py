"""Fits a Chat request to its model. Only the top level of `body` is changed in place."""

import hashlib
from collections.abc import Callable, Container
from typing import Any

from providers.formats.common import piecewise, schemas, settings, tool_history
from providers.formats.common.encoding import plain_id
from providers.formats.common.ir import EncodeContext, Json, Loss, NotConvertible
from providers.formats.common.typed_relay import child, dicts

SYSTEM_ROLES = ("system", "developer")
_LIMITS = ("max_tokens", "max_completion_tokens")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_CALL_FIELDS = ("id", "type", "function")


def adapt(body: Json, context: EncodeContext) -> None:
    tools = dicts(body["tools"]) if "tools" in body else []
    if context.mixes_formats or (tools and "name" in tools[0]):
        context.wants_conversion, context.loss = True, Loss.DEMAND
    _fit_fields(body, context)
    thinking = _fit_reasoning(body, context, has_tools=bool(tools))
    settings.fit_sampling(body, context, thinking=thinking)
    if tools:
        _fit_tools(body, context, thinking)
    if "response_format" in body:
        _fit_output(body, context)
    _fit_calls(body, context)
    if context.quirks.message_fields:
        body["messages"] = [_with_known_fields(message, context) for message in body["messages"]]
    _fit_turns(body, context)


def _fit_fields(body: Json, context: EncodeContext) -> None:
    facts, quirks = context.facts, context.quirks
    for name in _LIMITS:
        if name in body:
            settings.fit_output_limit(body, name, context)
    for name, to in (_LIMITS,) if facts.legacy_max_tokens is False else quirks.renamed_fields:
        if name in body:
            _rename(body, name, to, context)
    if body.get("stop") and _refuses_stop(body["stop"], context):
        stop = body.pop("stop")
        settings.stop_in_gateway(stop if type(stop) is list else [stop], context, "stop")
    if not quirks.top_p_when_greedy and body.get("temperature") == 0 and body.pop("top_p", None) is not None:
        context.drop("top_p", Loss.NONE)  # it has no effect at this temperature
    if facts.verbosity is False:
        settings.leave_out(body, ["verbosity"], context)
    for name in quirks.refused_fields + (("prompt_cache_key",) if facts.prompt_cache_key is False else ()):
        if body.pop(name, None) is not None and name != "stream_options":  # such a vendor reports usage unasked
            context.drop(name, Loss.NONE)


def _rename(body: Json, name: str, to: str, context: EncodeContext) -> None:
    if (value := body.pop(name)) is not None and body.get(to) is None:
        body[to] = value
        context.replace(name, to, Loss.NONE)


def _refuses_stop(stop: Any, context: EncodeContext) -> bool:
    quirks = context.quirks
    is_too_long = type(stop) is list and len(stop) > (quirks.max_stop_sequences or len(stop))
    return is_too_long or context.facts.stop_sequences is False or "stop" in quirks.refused_fields


def _fit_reasoning(body: Json, context: EncodeContext, *, has_tools: bool) -> bool:
    """Returns whether the model will think."""
    facts, quirks = context.facts, context.quirks
    if not (has_tools or context.default_effort or "reasoning_effort" in body or "thinking" in body):
        return settings.thinks(None, facts)
    switch = child(body, "thinking").get("type") if quirks.thinking_switch else None
    asked = body.get("reasoning_effort") or (None if switch or "reasoning" in body else context.default_effort)
    if asked is not None and type(asked) is not str:
        return False
    level = settings.effort(asked, context)
    thinking = switch != "disabled" and (switch == "enabled" or settings.thinks(level, facts))
    if thinking and has_tools and facts.chat_tools_while_thinking is False:
        if not settings.can_stop_thinking(facts):
            raise NotConvertible("tools", "This model takes tools only through Responses: add it to `formats`.")
        context.wants_other_format, level, thinking = True, "none", False
        context.replace("reasoning_effort", level, Loss.DEMAND)
    is_forced = has_tools and _is_forced(body.get("tool_choice"))
    must_stop = is_forced and facts.forced_tool_choice_while_thinking is False
    if thinking and must_stop and settings.can_stop_thinking(facts):
        level, thinking = "none", False
        context.replace("reasoning_effort", level, Loss.DEMAND)
    if level == "none" and quirks.thinking_switch:
        body["thinking"], level = {"type": "disabled"}, None
    if level:
        body["reasoning_effort"] = level
    elif asked:
        body.pop("reasoning_effort", None)
    return thinking


def _is_forced(choice: Any) -> bool:
    return choice == "required" or (type(choice) is dict and choice.get("type") in ("function", "custom"))


def _fit_tools(body: Json, context: EncodeContext, thinking: bool) -> None:
    facts, choice = context.facts, body.get("tool_choice")
    cannot_force = facts.forced_tool_choice is False or (thinking and facts.forced_tool_choice_while_thinking is False)
    if cannot_force and _is_forced(choice):
        name = child(choice, choice["type"]).get("name") if type(choice) is dict else None
        body["tool_choice"] = "auto"
        body["messages"] = _with_user_text(body["messages"], settings.ask_for_call(name, context))
    if context.quirks.checks_schemas or facts.claude or facts.regex_lookaround is False:
        body["tools"] = [_with_fitted_function(tool, context) for tool in body["tools"]]


def _with_fitted_function(tool: Any, context: EncodeContext) -> Any:
    function = child(tool, "function") if type(tool) is dict else {}
    fitted = fit_function(function, context)
    return tool if fitted is function else tool | {"function": fitted}


def fit_function(function: Json, context: EncodeContext) -> Json:
    """A function as Chat and Responses both declare it. Only a converted one is looked at below its root."""
    if not (given := child(function, "parameters")):
        return function
    schema = schemas.with_plain_root(given)
    changes: Json = {}
    if schema is not given:
        context.replace("tools.schema", "flattened", Loss.NONE)
    if context.facts.regex_lookaround is False:
        schema = schemas.rewrite(schema, schemas.without_lookaround)
    if context.converted:
        schema = schemas.rewrite(schema, schemas.with_array_items)
    is_doubtful = context.converted or schema.get("additionalProperties") is not False
    if function.get("strict") and context.quirks.checks_schemas and is_doubtful and not _is_strict(schema):
        changes["strict"] = False  # to require its optional arguments would change the calls
        schema = schemas.rewrite(schema, schemas.with_array_items)
        context.drop("tools.strict")
    if schema is not given and schema != given:
        changes["parameters"] = schema
    return function | changes if changes else function


def _is_strict(schema: Json) -> bool:
    try:
        return schemas.for_openai_strict(schema) == schema
    except schemas.Unenforceable:
        return False


def fit_output_schema(spec: Json, context: EncodeContext, at: str) -> Json:
    """An output format as Chat and Responses both declare it."""
    if not (context.quirks.checks_schemas and spec.get("strict") and (given := child(spec, "schema"))):
        return spec
    try:
        schema = schemas.for_openai_strict(given)
    except schemas.Unenforceable:
        context.drop(f"{at}.strict", Loss.DEMAND)
        return spec | {"strict": False, "schema": schemas.rewrite(given, schemas.with_array_items)}
    if schema == given:
        return spec
    context.replace(f"{at}.schema", "strict", Loss.NONE)
    return spec | {"schema": schema}


def _fit_output(body: Json, context: EncodeContext) -> None:
    form, at = child(body, "response_format"), context.output_at or "response_format"
    if not (spec := child(form, "json_schema")):
        return
    if context.quirks.takes_output_schema and context.facts.structured_output is not False:
        if (fitted := fit_output_schema(spec, context, at)) is not spec:
            body["response_format"] = form | {"json_schema": fitted}
        return
    schema = piecewise.json_text(spec.get("schema"))
    instruction = settings.reminder(f"Answer with only a JSON object that follows this JSON Schema:\n{schema}")
    body["response_format"] = {"type": "json_object"}
    body["messages"] = _with_user_text(body["messages"], instruction)
    context.replace(at, "json_object", Loss.DEMAND)


def _with_user_text(messages: list[Json], text: str) -> list[Json]:
    """At the very end, where it costs the cache least."""
    last = messages[-1] if messages else {}
    if last.get("role") != "user":
        return [*messages, {"role": "user", "content": text}]
    content = last.get("content") or ""
    content = [*content, {"type": "text", "text": text}] if type(content) is list else f"{content}\n\n{text}"
    return [*messages[:-1], last | {"content": content}]


def _fit_calls(body: Json, context: EncodeContext) -> None:
    """Earlier tool calls, and the reasoning that came with them."""
    quirks, messages = context.quirks, body["messages"]
    edits: list[Callable[[Json, EncodeContext], Json]] = []
    if context.has_ids or (quirks.needs_reasoning_with_calls and "tools" in body):
        answers = [message for message in messages if message["role"] == "assistant"]
        calls = [call for message in answers for call in message.get("tool_calls") or ()]
        if quirks.call_id_length or (quirks.max_call_id and _longest_id(calls) > quirks.max_call_id):
            edits.append(_with_fitting_ids)
        if quirks.parses_arguments and not context.converted and any(map(_is_cut_off, calls)):
            edits.append(_with_whole_arguments)
        if not quirks.takes_reasoning_text and any("reasoning" in m or "reasoning_content" in m for m in answers):
            edits.append(_without_reasoning)
        if quirks.needs_reasoning_with_calls and (calls or body.get("tools")):
            edits.append(_with_reasoning)
    for edit in edits:
        body["messages"] = [edit(message, context) for message in body["messages"]]


def _longest_id(calls: list[Json]) -> int:
    return max((len(call.get("id") or "") for call in calls), default=0)


def _with_fitting_ids(message: Json, context: EncodeContext) -> Json:
    if type(id := message.get("tool_call_id")) is str and (fitted := _call_id(id, context)) is not id:
        return message | {"tool_call_id": fitted}
    calls = message.get("tool_calls")
    if message["role"] == "assistant" and calls and any(_call_id(c.get("id"), context) != c.get("id") for c in calls):
        return message | {"tool_calls": [call | {"id": _call_id(call.get("id"), context)} for call in calls]}
    return message


def _call_id(id: Any, context: EncodeContext) -> Any:
    if type(id) is not str:
        return id
    if length := context.quirks.call_id_length:
        is_fit = len(id) == length and id.isascii() and id.isalnum()
        fitted = id if is_fit else hashlib.sha256(id.encode()).hexdigest()[:length]
    else:
        fitted = id if len(id) <= (context.quirks.max_call_id or len(id)) else plain_id(id, 0)
    if fitted is not id:
        context.replace("tool_call.id", "hashed", Loss.NONE)
    return fitted


def _with_whole_arguments(message: Json, context: EncodeContext) -> Json:
    calls = message.get("tool_calls")
    if not (calls and message["role"] == "assistant" and any(map(_is_cut_off, calls))):
        return message
    context.replace("tool_call.arguments", "wrapped", Loss.NONE)
    return message | {"tool_calls": [_wrapped(call) if _is_cut_off(call) else call for call in calls]}


def _is_cut_off(call: Json) -> bool:
    arguments = child(call, "function").get("arguments")
    return type(arguments) is str and tool_history.is_cut_off(arguments)


def _wrapped(call: Json) -> Json:
    arguments = piecewise.json_text(tool_history.as_object(call["function"]["arguments"]))
    return call | {"function": call["function"] | {"arguments": arguments}}


def _without_reasoning(message: Json, context: EncodeContext) -> Json:
    if message.keys().isdisjoint(_REASONING_FIELDS):
        return message
    context.drop("reasoning.history", Loss.NONE)
    return {name: value for name, value in message.items() if name not in _REASONING_FIELDS}


def _with_reasoning(message: Json, context: EncodeContext) -> Json:
    if message["role"] != "assistant" or message.get("reasoning_content"):
        return message
    context.replace("reasoning_content", "placeholder", Loss.NONE)
    return message | {"reasoning_content": " "}  # an empty one is refused


def _with_known_fields(message: Json, context: EncodeContext) -> Json:
    """Clients send back the whole of a reply's message, with fields such as `annotations` that a vendor refuses."""
    fitted = _only(message, context.quirks.message_fields, context)
    if message["role"] == "assistant" and (calls := fitted.get("tool_calls")):
        fitted["tool_calls"] = [_only(call, _CALL_FIELDS, context) for call in calls]
    if any("cache_control" in block for block in dicts(fitted.get("content"))):
        blocks = dicts(fitted["content"])
        fitted["content"] = [_only(block, block.keys() - {"cache_control"}, context) for block in blocks]
    return fitted


def _only(fields: Json, known: Container[str], context: EncodeContext) -> Json:
    """Such vendors also refuse a null in place of what is optional."""
    kept = {name: value for name, value in fields.items() if name in known and (value is not None or name == "content")}
    for name in fields:
        if name not in kept and fields[name]:
            context.drop(f"messages.{name}", Loss.NONE)
    return kept


def _fit_turns(body: Json, context: EncodeContext) -> None:
    facts = context.facts
    if context.quirks.strict_turn_order and any(map(_is_empty_answer, body["messages"])):
        body["messages"] = [message for message in body["messages"] if not _is_empty_answer(message)]
        context.replace("messages", "empty_turn_removed", Loss.NONE)
    if facts.developer_role is False and any(message["role"] == "developer" for message in body["messages"]):
        body["messages"] = [m | {"role": "system"} if m["role"] == "developer" else m for m in body["messages"]]
        context.replace("developer", "system", Loss.NONE)
    if facts.mid_conversation_system is False and any(m["role"] in SYSTEM_ROLES for m in body["messages"][1:]):
        system, rest = split_system(body["messages"], context)
        body["messages"] = [{"role": "system", "content": system}, *rest] if system else rest
    if body["messages"] and (last := body["messages"][-1])["role"] == "assistant" and not last.get("tool_calls"):
        _fit_prefill(body, last, context)
    if context.quirks.strict_turn_order:
        messages: list[Json] = []
        for message in body["messages"]:
            if messages and messages[-1]["role"] == "tool" and message["role"] == "user":
                messages.append({"role": "assistant", "content": "Done."})
                context.replace("messages", "assistant_turn_added", Loss.NONE)
            messages.append(message)
        body["messages"] = messages


def _is_empty_answer(message: Json) -> bool:
    return message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls"))


def _fit_prefill(body: Json, last: Json, context: EncodeContext) -> None:
    """In Chat, a last message from the assistant is the start of the answer only if a vendor's own flag says so."""
    quirks = context.quirks
    if context.prefill and quirks.prefill_flag:
        body["messages"] = [*body["messages"][:-1], last | {quirks.prefill_flag: True}]
    elif context.prefill or context.facts.prefill is False or (quirks.strict_turn_order and not last.get("prefix")):
        body["messages"] = _with_user_text(body["messages"], settings.ask_to_continue(context))


def split_system(messages: list[Json], context: EncodeContext) -> tuple[str, list[Json]]:
    """The leading system messages as one text, and the rest. A later one becomes the user's, and keeps its place."""
    context.replace("system", "user", Loss.NONE)
    leading: list[str] = []
    rest: list[Json] = []
    for message in messages:
        if message.get("role") not in SYSTEM_ROLES or message.get("type", "message") != "message":
            rest.append(message)
            continue
        content = message.get("content")
        texts = [content] if type(content) is str else [str(part.get("text", "")) for part in dicts(content)]
        text = piecewise.join("\n\n", texts)
        if rest:
            rest.append({"role": "user", "content": settings.reminder(text)})
        else:
            leading.append(text)
    return piecewise.join("\n\n", leading), rest
