"""What a request asks for besides text, going by the request alone."""

import re
from typing import Any

from providers.formats.common.typed_relay import child, dicts
from providers.usage import MAX_CALLS, Usage, service_tier

DEFAULT_IMAGE_MODEL = "gpt-image-1"  # of the image_generation tool
# Nothing bounds these unless the request does, so they are assumptions.
TOOL_CALLS = 10  # of each hosted tool
TOOL_RESULT_TOKENS = 8000  # that each call adds to the prompt

_IMAGE_TOKENS = {"low": 272, "medium": 1056, "high": 4160, "xhigh": 8320, "max": 16640}  # for 1024 x 1024
_SIZE = re.compile(r"(\d{1,4})x(\d{1,4})", re.ASCII)
_COSTLY_FIELDS = ("service_tier", "speed", "inference_geo", "web_search_options", "tools")
_LARGEST_AUTOMATIC = "1536x1024"
# By the start of a tool's type: those whose results the provider adds to the prompt, each with the unit of its fee.
_HOSTED_TOOLS = {
    "web_search": "web_searches",
    "x_search": "web_searches",
    "file_search": "file_searches",
    "code_interpreter": "code_sessions",
    "container": "code_sessions",  # the environment of a hosted shell
    "code_execution": "",
    "web_fetch": "",
    "mcp": "",
}


def positive(value: Any, default: int) -> int:
    """A count in a request. In a form it is text."""
    if type(value) is str and value.isascii() and value.strip().isdigit() and len(value) < 10:
        value = int(value)
    return min(int(value), MAX_CALLS) if type(value) in (int, float) and value >= 1 else default


def short_text(value: Any) -> str:
    """A setting such as a size, which a request could make a huge text or array."""
    return value[:40] if type(value) is str else "" if type(value) in (list, dict) else str(value)


def image_usage(images: int, settings: dict[str, Any], *, at_most: bool) -> Usage:
    """The tokens follow gpt-image-1's, and grow with the area. `settings` may have `quality` and `size`."""
    quality, size = short_text(settings.get("quality")), short_text(settings.get("size"))
    each = _IMAGE_TOKENS.get(quality, _IMAGE_TOKENS["high"])
    if at_most:
        each = max(each, _IMAGE_TOKENS["high"])
    if sides := _SIZE.fullmatch(size) or (at_most and _SIZE.fullmatch(_LARGEST_AUTOMATIC)):
        each = each * max(int(sides[1]) * int(sides[2]), 1024**2) // 1024**2
    usage = Usage(output_tokens=images * each, guessed=("image_output",))
    usage.add("images", images)
    usage.add("image_output", usage.output_tokens)
    return usage


def image_model(tool: dict[str, Any]) -> str:
    return model if type(model := tool.get("model")) is str else DEFAULT_IMAGE_MODEL


def most_for_text(body: dict[str, Any]) -> Usage:
    """The service tier, the surcharges and the hosted tools, whose fields do not clash between formats."""
    if body.keys().isdisjoint(_COSTLY_FIELDS):
        return Usage()
    most = Usage(service_tier=service_tier(body.get("service_tier")))
    most.modifiers = tuple(value for name in ("speed", "inference_geo") if type(value := body.get(name)) is str)
    if "web_search_options" in body:
        most.add("web_searches", 1)
    delegated = []
    for tool in dicts(body.get("tools")):
        if type(kind := tool.get("type")) is not str or kind == "function":
            continue
        calls = positive(tool.get("max_uses") or body.get("max_tool_calls"), TOOL_CALLS)
        if kind == "shell":
            kind = short_text(child(tool, "environment").get("type"))
        if kind == "image_generation":
            delegated.append((image_model(tool), image_usage(calls, tool, at_most=True)))
        elif name := next(filter(kind.startswith, _HOSTED_TOOLS), None):
            most.input_tokens += calls * TOOL_RESULT_TOKENS
            if unit := _HOSTED_TOOLS[name]:
                most.add(unit, 1 if unit == "code_sessions" else calls)
    most.delegated = tuple(delegated)
    return most
