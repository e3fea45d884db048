"""What the encoders of upstream requests share."""

import hashlib
import re
from collections.abc import Iterable
from typing import cast

import msgspec

from providers.formats.common import piecewise, settings, tool_history
from providers.formats.common.ir import (
    CanonicalRequest,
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
    Ttl,
    Turn,
)

MAX_BREAKPOINTS = 4
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")
_CALLS_AND_RESULTS = (ToolCall, ToolResult)

Breakpoints = dict[Part | Tool, Ttl]


def present(**fields: object) -> Json:
    """The fields that have something to say."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def joined(parts: Iterable[Part], separator: str = "\n\n") -> str:
    return piecewise.join(separator, [part.text for part in parts if type(part) is Text and part.text])


def result_text(result: ToolResult) -> str:
    """For formats with no flag for a tool's failure."""
    text = joined(result.parts)
    return piecewise.join("", ["Error: ", text]) if result.is_error else text


def arguments_text(call: ToolCall, context: EncodeContext) -> str:
    if isinstance(call.arguments, str):
        return call.arguments
    return piecewise.from_utf8(piecewise.dumps(call.arguments, msgspec.json.encode, context.body_bytes))


def arguments_object(call: ToolCall) -> Json:
    if not isinstance(call.arguments, str):
        return call.arguments
    return cast(Json, tool_history.parsed(call.arguments))  # the history has been repaired


def plain_id(id: str, limit: int = 64) -> str:
    if len(id) <= limit and _PLAIN_ID.fullmatch(id):
        return id
    return "call_" + hashlib.sha256(id.encode()).hexdigest()[:24]


def effort(request: CanonicalRequest, context: EncodeContext) -> str | None:
    """What the request asks for, or else its target. `settings.effort` fits it to the model."""
    if request.thinking_disabled:
        if context.facts.reasoning or context.default_effort or context.quirks.refuses_idle_thinking:
            return "none"
        if context.facts.reasoning is None:  # not every server knows that effort, and some reason by default
            context.drop("thinking", Loss.NONE)
        return None
    if request.thinking and not settings.can_think(context):
        context.drop("reasoning")
    if request.effort or request.budget is None:
        return request.effort or context.default_effort
    return effort_of_budget(request.budget)


def effort_of_budget(tokens: int) -> str:
    return "low" if tokens < 4096 else "medium" if tokens < 16384 else "high"


def ended_by_user(turns: list[Turn], context: EncodeContext) -> list[Turn]:
    """For a model that cannot be given the start of its answer."""
    return turns if turns[-1].role != "assistant" else with_user_text(turns, settings.ask_to_continue(context))


def with_user_text(turns: list[Turn], text: str) -> list[Turn]:
    if turns[-1].role != "user":
        return [*turns, Turn("user", [Text(text)])]
    return [*turns[:-1], Turn("user", [*turns[-1].parts, Text(text)])]


def alternating(request: CanonicalRequest, *, keep_blank: bool = False) -> list[Turn]:
    """User and assistant in turn, with tool results first, in the order of their calls.

    A system message in mid-conversation stays in place, as marked user text: moved to the top, it would
    change the prompt's start and lose the cache.
    """
    turns: list[Turn] = []
    order: dict[str, int] = {}
    for turn in request.turns:
        parts: list[Part] = []
        for part in turn.parts:
            if type(part) is Text:
                if not part.text or (part.text.isspace() and not keep_blank):
                    continue
                if turn.role == "system":
                    part = Text(settings.reminder(part.text), part.cache)
            elif isinstance(part, _CALLS_AND_RESULTS):
                order.setdefault(part.id, len(order))
            parts.append(part)
        if turns and (turns[-1].role == "assistant") == (turn.role == "assistant"):
            turns[-1].parts += parts
        elif parts:
            turns.append(Turn("assistant" if turn.role == "assistant" else "user", parts))
    if not turns:
        raise NotConvertible("messages")
    for turn in turns:
        if turn.role == "user" and len(turn.parts) > 1:
            turn.parts.sort(key=lambda part: order[part.id] if type(part) is ToolResult else len(order))
    return turns


def opened_by_user(turns: list[Turn]) -> list[Turn]:
    """For the formats that refuse a conversation that opens with the assistant's greeting."""
    return turns if turns[0].role == "user" else [Turn("user", [Text("(The conversation begins.)")]), *turns]


def append(messages: list[Json], role: str, key: str, content: list[Json]) -> None:
    """Add a message unless it came out empty, and keep the roles alternating all the same."""
    if messages and messages[-1]["role"] == role:
        messages[-1][key] += content
    elif content:
        messages.append({"role": role, key: content})


def breakpoints(request: CanonicalRequest, system: list[Text], turns: list[Turn], place: bool) -> Breakpoints:
    """Where the cache markers go: the client's own, or with `place` ours if it set none."""
    by_turn = [[part for part in turn.parts if not isinstance(part, Reasoning)] for turn in turns]
    blocks: list[Tool | Text | Media | ToolCall | ToolResult] = [*request.tools, *system]
    blocks += [part for parts in by_turn for part in parts]
    marks: Breakpoints = {block: block.cache for block in blocks if block.cache}
    if request.cache and blocks:
        marks.setdefault(blocks[-1], request.cache)
    if not marks and place:
        # The tools and the system prompt serve other conversations. The user turn before the last is where the
        # previous request wrote, which a marker at the end alone may be too far from to find.
        asked = [parts for turn, parts in zip(turns, by_turn, strict=True) if turn.role == "user" and parts]
        ends: list[Part | Tool] = [*request.tools[-1:], *system[-1:], *(parts[-1] for parts in asked[-2:])]
        marks = dict.fromkeys(ends, "5m")
    kept = list(marks)
    del kept[1 : max(1, len(kept) - MAX_BREAKPOINTS + 1)]
    longest: Ttl = "5m"
    result: Breakpoints = {}
    for block in reversed(kept):  # a long lifetime may not follow a short one
        longest = "1h" if marks[block] == "1h" else longest
        result[block] = longest
    return result


def cache_control(ttl: Ttl | None) -> Json:
    if ttl is None:
        return {}
    return {"cache_control": {"type": "ephemeral", "ttl": ttl} if ttl == "1h" else {"type": "ephemeral"}}
