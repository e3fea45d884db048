"""How a prefill worker hands a prompt's KV cache to a decode worker, for each kind of server. Pure."""

import re
import secrets
from typing import Any

from providers.exchange import Exchange
from providers.formats.chat import relay
from providers.formats.common import fields, large_replies, sse
from providers.formats.common.relay import EventRelay, Relay, Reply

# They tell a worker which host to connect to and whose cache to read, so only a trusted caller may give them.
TRANSFER_FIELDS = frozenset(
    ("kv_transfer_params", "ec_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room")
)

_REMOTE_DECODE = {"do_remote_decode": True, "do_remote_prefill": False} | dict.fromkeys(
    ("remote_engine_id", "remote_block_ids", "remote_host", "remote_port")
)
_USAGE = re.compile(rb'"usage"\s*:\s*\{')


def bootstrap(host: str, port: int) -> dict[str, Any]:
    """What both of SGLang's legs carry. It numbers a batch's rooms upwards from this one, in 63 bits."""
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return {"bootstrap_host": host, "bootstrap_port": port, "bootstrap_room": secrets.randbits(62)}


class _Leg(Exchange):
    def __init__(self, whole: Exchange, body: bytes) -> None:
        vars(self).update(vars(whole))
        self.body = body


class PrefillLeg(_Leg):
    """A copy of `whole` that is not streamed. `room` is from `bootstrap`, or None for vLLM."""

    def __init__(self, whole: Exchange, room: dict[str, Any] | None) -> None:
        remove, put = ["stream_options"], {"stream": False, **(room or {})}
        if room is None:
            remove.append("min_tokens")  # above the limit of 1, it would be refused
            put |= dict.fromkeys(whole.format.prefill_limit_fields, 1) | {"kv_transfer_params": _REMOTE_DECODE}
        super().__init__(whole, fields.edit(whole.body, remove, put))
        self.streamed = False
        self.cached_tokens: int | None = None
        self.handover: dict[str, Any] | None = None  # vLLM's fields for the decode leg

    def read(self, body: bytes) -> Reply:
        reply = relay.read_reply(body)
        if not reply.failure:
            self.cached_tokens = reply.usage.cached_tokens if reply.usage else None
            document = large_replies.loads(body)
            if type(document) is dict and type(params := document.get("kv_transfer_params")) is dict and params:
                self.handover = {"kv_transfer_params": params}
        return reply


class DecodeLeg(_Leg):
    """`whole` with the handover. A decode worker counts all that it was handed as cached, so its count is replaced."""

    def __init__(self, whole: Exchange, handover: dict[str, Any], prefill: PrefillLeg) -> None:
        super().__init__(whole, fields.edit(whole.body, (), handover))
        self._whole, self._prefill = whole, prefill

    def relay(self) -> Relay:
        self._whole.body = b""  # from here on, this worker is not tried again
        return _Amended(self._whole.relay(), self._prefill.cached_tokens)

    def read(self, body: bytes) -> Reply:
        return self._whole.read(_amend(body, self._prefill.cached_tokens))


def _amend(text: bytes, cached: int | None) -> bytes:
    try:
        document = large_replies.loads(text)
    except (ValueError, RecursionError):
        return text
    if type(document) is not dict or type(usage := document.get("usage")) is not dict:
        return text
    details = given if type(given := usage.pop("prompt_tokens_details", None)) is dict else {}
    details.pop("cached_tokens", None)
    if details := details if cached is None else details | {"cached_tokens": cached}:
        usage["prompt_tokens_details"] = details
    return fields.edit(text, ("kv_transfer_params",), {"usage": usage})


class _Amended(EventRelay):
    """Edits the upstream's events before `inner` reads them, so that it suits any client's format."""

    def __init__(self, inner: Relay, cached: int | None) -> None:
        super().__init__()
        self._inner, self._cached = inner, cached

    def on_block(self, block: bytes) -> bytes:
        return self._follow(
            self._inner.feed(b"".join(map(self.on_event, sse.events(block))) if _USAGE.search(block) else block)
        )

    def on_event(self, event: sse.Event) -> bytes:
        is_usage = not event.name and _USAGE.search(event.data)
        return sse.encode(_amend(event.data, self._cached).replace(b"\n", b" ")) if is_usage else event.raw

    def finish(self) -> bytes:
        output = self.on_block(rest) if (rest := self._framer.rest()) else b""
        return output if self.done or self.failure else output + self._follow(self._inner.finish())

    def _follow(self, output: bytes) -> bytes:
        inner = self._inner
        self.started, self.done, self.failure, self.usage = inner.started, inner.done, inner.failure, inner.usage
        return output

    def output_estimate(self) -> int:
        return self._inner.output_estimate()

    def position(self) -> tuple[str, int]:
        return self._inner.position()
