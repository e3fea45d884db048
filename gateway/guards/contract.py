"""What a guard is to the engine, and what it is given."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, TypeVarTuple

import msgspec

from gateway import plugins
from gateway.scheduling.plugin_faults import BadAnswer
from gateway.transport import Transport
from providers.formats.common import json_checks, json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest, Json
from providers.formats.common.multipart import Form
from providers.formats.common.reply_events import loads

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Run(Protocol):
    """Does work on `size` bytes within the tenant's share of the CPU."""

    def __call__(
        self, size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments
    ) -> Awaitable[_Result]: ...


@dataclass(frozen=True, slots=True)
class Subject:
    """A request as a guard meets it. It outlasts the request, for those that see the reply."""

    view: plugins.Request  # with the body only as bytes
    content_type: str
    is_parsed: bool  # the gateway has read the body as JSON; otherwise it is a form, or only passes through
    run: Run
    transport: Transport

    def body(self) -> Json:
        """A copy of its own: a JSON object, or a form's text fields; empty for anything else. It belongs in `run`."""
        raw = self.view.raw
        try:
            if form := self._form():
                return form.text
            if not self.is_parsed:
                json_checks.count_values([raw])
            body = json_parsing.loads(raw, loads)
        except (InvalidRequest, ValueError, RecursionError):
            return {}
        return body if type(body) is dict else {}

    def encoded(self, body: Any) -> bytes:
        """The request's bytes, with a guard's answer in place of `body()`. It belongs in `run`."""
        if not isinstance(body, Mapping):
            raise BadAnswer("gave a body that is not an object")
        if not (form := self._form()):
            return piecewise.dumps(dict(body), msgspec.json.encode, len(self.view.raw))
        changed = {name: value for name, value in body.items() if form.text.get(name) != value}
        return form.edit(form.text.keys() - body.keys(), changed, None)

    def _form(self) -> Form | None:
        if self.is_parsed or not self.content_type.lower().startswith("multipart/form-data"):
            return None
        return Form(self.view.raw, self.content_type)


class Guard(Protocol):
    """Its methods may raise anything, which counts as its failure. `timeout` is for what is outside the gateway."""

    @property
    def sees_replies(self) -> bool: ...

    async def check(self, subject: Subject, timeout: float) -> bytes | None:
        """Return the body to go on with, or None for the same one. Raise plugins.Blocked to refuse."""

    async def after_reply(self, subject: Subject, reply: plugins.Reply, timeout: float) -> None: ...
