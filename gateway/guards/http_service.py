"""The guard `http`: it asks a service about each request, and may tell it of each reply. See docs/guards.md."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from gateway import plugins
from gateway.catalog import values as v
from gateway.guards.contract import Subject
from gateway.scheduling.plugin_faults import BadAnswer
from gateway.transport import EVENT_STREAM, JSON, Progress, UpstreamError
from providers.formats.common import piecewise, sse
from providers.formats.common.typed_relay import document
from providers.url_login import split_login

_ANSWER_MARGIN = 1 << 20  # an answer may be twice as long as the request, and this much more
_LABELS = ("id", "tenant", "key", "member", "model", "format", "route")


class _Answer(msgspec.Struct):
    action: Literal["allow", "refuse", "rewrite"]
    message: str | None = None
    body: dict[str, Any] | None = None


@dataclass(frozen=True)
class HttpService:
    url: v.Url = field(repr=False)
    headers: dict[v.HeaderName, v.Text] = field(default_factory=dict, repr=False)
    events: Annotated[list[Annotated[str, v.one_of("request", "reply")]], Field(min_length=1), v.Listed] = field(
        default_factory=lambda: ["request"]
    )

    @property
    def sees_replies(self) -> bool:
        return "reply" in self.events

    async def check(self, subject: Subject, timeout: float) -> bytes | None:
        if "request" not in self.events:
            return None
        size = len(subject.view.raw)
        status, answer = await self._post(subject, await subject.run(size, _event, subject, None), timeout)
        return None if status == 204 else await subject.run(size + len(answer), _verdict, subject, answer)

    async def after_reply(self, subject: Subject, reply: plugins.Reply, timeout: float) -> None:
        size = len(subject.view.raw) + len(reply.body)
        await self._post(subject, await subject.run(size, _event, subject, reply), timeout)

    async def _post(self, subject: Subject, event: bytes, timeout: float) -> tuple[int, bytes]:
        url, login = split_login(self.url)
        own = {name.lower(): value for name, value in self.headers.items()}
        headers = {"content-type": JSON} | login | own | {"x-request-id": subject.view.id}
        try:
            async with (
                asyncio.timeout(timeout),
                await subject.transport.send("POST", url, headers, event, timeout, Progress()) as response,
            ):
                if not 200 <= response.status < 300:
                    raise BadAnswer(f"was answered with the status {response.status}")
                answer, is_all = await response.read_up_to(2 * len(subject.view.raw) + _ANSWER_MARGIN)
        except UpstreamError as error:
            raise BadAnswer(f"has a service that {error.failure.reason}") from None
        if not is_all:
            raise BadAnswer("was answered at too great a length")
        return response.status, answer


def _event(subject: Subject, reply: plugins.Reply | None) -> bytes:
    view = subject.view
    event = {"event": "reply" if reply else "request"} | {name: getattr(view, name) for name in _LABELS}
    if subject.is_parsed:
        event["body"] = msgspec.Raw(view.raw or b"{}")
    else:
        event |= {"body": subject.body(), "content_type": subject.content_type, "base64": view.raw}
    if reply:
        event["reply"] = {"status": reply.status, "truncated": reply.truncated, "text": reply.text} | _content(reply)
    return piecewise.dumps(event, msgspec.json.encode, len(view.raw))  # which writes bytes as base64


def _content(reply: plugins.Reply) -> dict[str, Any]:
    if EVENT_STREAM in reply.content_type:
        return {"events": [found for event in sse.events(reply.body) if (found := document(event.data))]}
    if "json" in reply.content_type and (body := document(reply.body)) is not None:
        return {"body": body}
    return {"content_type": reply.content_type, "base64": reply.body} if reply.body else {}


def _verdict(subject: Subject, data: bytes) -> bytes | None:
    try:
        answer = msgspec.json.decode(data, type=_Answer)
    except (ValueError, RecursionError):
        raise BadAnswer("was not answered with JSON whose action is allow, refuse or rewrite") from None
    if answer.action == "refuse":
        raise plugins.Blocked(answer.message or "")
    return subject.encoded(answer.body) if answer.action == "rewrite" else None
