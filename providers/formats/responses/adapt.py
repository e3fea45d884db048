"""Fits a Responses request to its model. Only the top level of `body` is changed in place."""

from typing import Any

from providers.formats.chat.adapt import SYSTEM_ROLES, fit_function, fit_output_schema, split_system
from providers.formats.common import fields, piecewise, settings
from providers.formats.common.encoding import plain_id
from providers.formats.common.ir import EncodeContext, Json, Loss
from providers.formats.common.typed_relay import child, dicts

_MAX_CALL_ID = 64
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


def adapt(body: Json, context: EncodeContext) -> None:
    facts = context.facts
    settings.fit_output_limit(body, "max_output_tokens", context)
    settings.fit_sampling(body, context, thinking=_fit_reasoning(body, context))
    if facts.prompt_cache_key is False and body.pop("prompt_cache_key", None):
        context.drop("prompt_cache_key", Loss.NONE)
    if text := dict(child(body, "text")):
        if facts.verbosity is False and text.get("verbosity") != "medium":
            settings.leave_out(text, ["verbosity"], context)
        if form := child(text, "format"):
            text["format"] = fit_output_schema(form, context, context.output_at or "text.format")
        body["text"] = text
    if facts.web_search is False and (pruned := without_optional_search(body)) is not None:
        body |= pruned
        context.drop("tools.web_search", Loss.DEMAND)
    if type(body.get("tools")) is list and (context.quirks.checks_schemas or facts.regex_lookaround is False):
        body["tools"] = [fit_function(tool, context) if type(tool) is dict else tool for tool in body["tools"]]
    if type(body.get("input")) is list:
        _fit_input(body, context)


def without_optional_search(body: Json) -> Json | None:
    """The body without web search, if an agent merely offers it. As another client's only tool, it is the request."""
    holders = [body, *(item for item in dicts(body.get("input")) if item.get("type") == "additional_tools")]
    tools = [tool for holder in holders for tool in dicts(holder.get("tools"))]
    has_others = any(tool.get("type") in ("function", "custom", "namespace") for tool in tools)
    # Codex offers a search of cached pages unasked, and has a field of its own in every request.
    is_unasked = "client_metadata" in body or any(tool.get("external_web_access") is False for tool in tools)
    is_chosen = str(child(body, "tool_choice").get("type")).startswith("web_search")
    if is_chosen or not (has_others or (is_unasked and body.get("tool_choice") != "required")):
        return None
    pruned, dropped = fields.prune(body, ["tools.web_search", "input.web_search_call"])
    if not dropped:
        return None
    return body | {"tools": []} | pruned if "tools" in body else pruned  # the other tools may all be in its input


def _fit_reasoning(body: Json, context: EncodeContext) -> bool:
    """Returns whether the model will think."""
    reasoning = child(body, "reasoning")
    asked = reasoning.get("effort") or context.default_effort
    level = settings.effort(asked, context) if type(asked) is str else asked
    if level and level != reasoning.get("effort"):
        body["reasoning"] = reasoning | {"effort": level}
    elif reasoning and not level and not settings.can_think(context):
        del body["reasoning"]
        context.drop("reasoning", Loss.NONE)
        if type(body.get("include")) is list and context.facts.reasoning is False:
            body["include"] = [name for name in body["include"] if name != _ENCRYPTED_REASONING]
    elif reasoning and asked and not level:
        body["reasoning"] = {name: value for name, value in reasoning.items() if name != "effort"}
    thinking = settings.thinks(level, context.facts)
    if context.converted and (thinking or "reasoning" in body):
        body["include"] = [_ENCRYPTED_REASONING]
    return thinking


def _fit_input(body: Json, context: EncodeContext) -> None:
    if any(_is_too_long(item.get("call_id")) for item in body["input"]):
        body["input"] = [
            item | {"call_id": plain_id(item["call_id"])} if _is_too_long(item.get("call_id")) else item
            for item in body["input"]
        ]
        context.replace("tool_call.id", "hashed", Loss.NONE)
    is_template_strict = context.facts.mid_conversation_system is False and type(body.get("instructions")) is not list
    if is_template_strict and any(item.get("role") in SYSTEM_ROLES for item in body["input"]):
        system, body["input"] = split_system(body["input"], context)
        if system:
            body["instructions"] = piecewise.join("\n\n", list(filter(None, [body.get("instructions"), system])))


def _is_too_long(call_id: Any) -> bool:
    return type(call_id) is str and len(call_id) > _MAX_CALL_ID
