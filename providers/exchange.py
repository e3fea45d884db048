"""From a client's call and a chosen target to the bytes to send, and the reader of the reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from providers.base import Site
from providers.formats import chat_relay, fields, multipart
from providers.formats.fields import Params
from providers.relay import Relay, Reply

_GENERATING = ("chat", "completions")


@dataclass(slots=True)
class Call:
    """A client's request, checked."""

    format: str  # chat, completions, embeddings, or other
    route: str  # the path without its version: chat/completions
    raw: bytes
    body: dict[str, Any]  # `raw` parsed; of a form, its short text fields
    streamed: bool
    headers: Mapping[str, str]
    private_fields: tuple[str, ...] = ()  # in the body, and meant for the gateway alone
    form: multipart.Form | None = None


class Exchange:
    """One attempt at a call, in the client's own format."""

    def __init__(self, call: Call, site: Site, model: str, params: Params | None) -> None:
        self._call = call
        self._asked_for_usage = False
        self.url = site.url(call.route, model)
        self.headers = {"content-type": call.headers["content-type"] if call.form else "application/json"}
        self.dropped = [name for name in params.drop if name in call.body] if params else []
        put: dict[str, Any] = {} if call.body.get("model") == model else {"model": model}
        if call.streamed and call.format in _GENERATING:
            options = call.body.get("stream_options") or {}
            if not options.get("include_usage"):
                self._asked_for_usage = True
                put["stream_options"] = options | {"include_usage": True}
        if not (put or params or call.private_fields):
            self.body = call.raw
        elif call.form:
            self.body = call.form.edit(call.private_fields, put, params)
        else:
            self.body = fields.edit(call.raw, call.private_fields, put, params)

    def relay(self) -> Relay:
        """The reader of a streamed reply."""
        if self._call.format not in _GENERATING:
            return chat_relay.OpaqueRelay()
        choices = self._call.body.get("n")
        return chat_relay.ChatRelay(
            withhold_usage=self._asked_for_usage, choices=choices if type(choices) is int and choices > 0 else 1
        )

    def read(self, body: bytes) -> Reply:
        """Read a whole JSON reply."""
        return chat_relay.read_reply(body)
