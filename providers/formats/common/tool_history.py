"""Repairs to a history of tool calls, for a request that is being converted. Every provider refuses a broken one."""

from collections import defaultdict, deque
from typing import Any

import msgspec

from providers.formats.common import json_parsing, piecewise
from providers.formats.common.ir import CanonicalRequest, Json, Part, Text, ToolCall, ToolResult, Turn

_NO_RESULT = "No result was recorded for this call."


def repair(request: CanonicalRequest) -> None:
    """Give each call a unique id, an object for arguments, and one result in the turn after it."""
    turns: list[Turn] = []
    uses: defaultdict[str, int] = defaultdict(int)
    # By the client's id: the calls that have no result yet, each with the turn for its result.
    waiting: defaultdict[str, deque[tuple[ToolCall, Turn]]] = defaultdict(deque)
    for turn in request.turns:
        rest: list[Part] = []
        results = Turn("user", [])
        for part in turn.parts:
            if type(part) is ToolCall:
                if (earlier := waiting[part.id]) and earlier[0][1] is not results:
                    _give_up(earlier, request)  # some servers number their calls afresh in each reply
                earlier.append((part, results))
                uses[part.id] += 1
                if uses[part.id] > 1 or not part.id:
                    part.id = f"{part.id or 'call'}_{uses[part.id]}"
                if isinstance(part.arguments, str) and not is_object(part.arguments):
                    part.arguments = as_object(part.arguments)
                    request.adapted.append("tool_call.arguments=wrapped")
            if type(part) is not ToolResult:
                rest.append(part)
            elif calls := waiting[part.id]:
                call, place = calls.popleft()
                part.id = call.id
                place.parts.append(part)
            else:
                rest += [Text(f"[{'Error' if part.is_error else 'Result'} of a tool call]"), *part.parts]
                request.adapted.append("tool_result=text")
        turns += [Turn(turn.role, rest), results]
    for calls in waiting.values():
        _give_up(calls, request)
    request.turns = [turn for turn in turns if turn.parts]
    request.prefill = request.prefill and request.turns[-1].role == "assistant"


def _give_up(calls: deque[tuple[ToolCall, Turn]], request: CanonicalRequest) -> None:
    while calls:
        call, place = calls.popleft()
        place.parts.append(ToolResult(call.id, [Text(_NO_RESULT)], is_error=True))
        request.adapted.append("tool_result=added")


def is_object(arguments: str) -> bool:
    try:
        return type(parsed(arguments)) is dict
    except (ValueError, RecursionError):
        return False


def parsed(arguments: str) -> Any:
    return json_parsing.loads(piecewise.utf8(arguments), msgspec.json.decode)


def is_cut_off(arguments: str) -> bool:
    """Arguments that end as an object does are taken on trust, since to parse them all would slow every request."""
    return arguments[-1:] not in ("}", "") and not is_object(arguments)


def as_object(arguments: str) -> Json:
    """For arguments that were cut off by an output limit, or are otherwise not an object."""
    return {"malformed_arguments": arguments}
