"""Tells a stream's real output from what servers send only to keep a connection open."""

from providers.formats.common import large_replies, sse

_KEEPALIVE_TYPES = ("ping", "keepalive", "response.in_progress", "response.queued")


def has_output(block: bytes) -> bool:
    return not all(map(_is_keepalive, sse.events(block)))


def _is_keepalive(event: sse.Event) -> bool:
    if not event.data:  # a comment
        return True
    try:
        document = large_replies.loads(event.data)
    except (ValueError, RecursionError):
        return event.name == b"ping"
    if type(document) is not dict:
        return False
    if type(choices := document.get("choices")) is list:
        return all(map(_is_empty_choice, choices))
    return not document or document.get("type") in _KEEPALIVE_TYPES


def _is_empty_choice(choice: object) -> bool:
    if type(choice) is not dict or choice.get("text"):
        return False
    delta = choice.get("delta")
    return type(delta) is not dict or not any(value for name, value in delta.items() if name != "role")
