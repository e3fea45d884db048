"""The intermediate form of a request. Client formats decode into it, and upstream formats encode from it.

A decoded request is shared by every attempt, so encoders never change it. Replies are in `reply_events`.
"""

import enum
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from providers.formats.common.reasoning_tokens import ReasoningSignature
from providers.models.facts import Facts

Json = dict[str, Any]
MARKDOWN_IMAGE = "![image]("  # begins a generated image, in a format that has no other place for one
Role = Literal["system", "user", "assistant"]
Ttl = Literal["5m", "1h"]


class InvalidRequest(Exception):
    """The caller's request is at fault. The message never quotes a prompt."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.message = message
        self.field = field


class NotConvertible(InvalidRequest):
    """A sound request that cannot be said in another format."""

    def __init__(self, field: str, fix: str = "Leave it out, or have the target drop it with `params.drop`.") -> None:
        super().__init__(f"'{field}' cannot be converted to a form that this model takes. {fix}", field)


class Loss(enum.IntEnum):
    """How much a change to a request matters. Routing prefers the target with the least."""

    NONE = 0  # the same request, in other words
    SETTING = 1  # such as a temperature or an effort
    DEMAND = 2  # such as a forced tool call: the answer may not be of the kind that was asked for


@dataclass(slots=True, eq=False)
class Text:
    text: str
    cache: Ttl | None = None


@dataclass(slots=True, eq=False)
class Media:
    kind: Literal["image", "document", "audio"]
    at: str  # its place in the client's request
    mime: str = ""
    data: str = ""  # base64; if empty, there is a URL
    url: str = ""
    name: str = ""
    detail: str = ""
    cache: Ttl | None = None


@dataclass(slots=True, eq=False)
class Reasoning:
    text: str
    signature: ReasoningSignature | None = None


@dataclass(slots=True, eq=False)
class ToolCall:
    id: str
    name: str
    arguments: str | Json  # as the client had them, so that neither kind is rewritten without need
    at: str
    cache: Ttl | None = None


@dataclass(slots=True, eq=False)
class ToolResult:
    id: str
    parts: list[Text | Media]
    is_error: bool = False
    cache: Ttl | None = None


Part = Text | Media | Reasoning | ToolCall | ToolResult


@dataclass(slots=True)
class Turn:
    role: Role
    parts: list[Part]


@dataclass(slots=True, eq=False)
class Tool:
    """A function under a name that every format accepts. Other kinds of tool are made into these."""

    name: str
    description: str
    schema: Json
    strict: bool = False
    cache: Ttl | None = None


@dataclass(frozen=True, slots=True)
class ClientTool:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    freeform: bool = False
    searches_tools: bool = False  # the tool search that a Responses client runs itself


@dataclass(frozen=True, slots=True)
class OutputFormat:
    """A demand for JSON."""

    at: str
    schema: Json | None = None  # None: any object
    name: str = "output"
    description: str = ""
    strict: bool = False


@dataclass(slots=True)
class CanonicalRequest:
    system: list[Text] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    prefill: bool = False  # the last turn is the start of the answer
    tools: list[Tool] = field(default_factory=list)
    aliases: dict[str, ClientTool] = field(default_factory=dict)  # by Tool.name
    tool_choice: Literal["auto", "none", "required"] | None = None
    forced_tool: str = ""  # with "required"
    parallel_tools: bool | None = None
    output: OutputFormat | None = None
    wants_images: bool = False
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    tuning: Json = field(default_factory=dict)  # temperature, top_p, top_k, seed, the penalties, verbosity
    thinking: bool = False
    thinking_disabled: bool = False  # as Messages says it, even to models that never think
    effort: str | None = None  # none, minimal, low, medium, high, xhigh, max
    budget: int | None = None
    summary: bool = False  # the client asked to read the reasoning
    cache: Ttl | None = None  # a marker on the request as a whole
    cache_key: str | None = None
    user: str | None = None
    dropped: list[str] = field(default_factory=list)
    adapted: list[str] = field(default_factory=list)
    loss: Loss = Loss.NONE

    def add(self, role: Role, parts: list[Part]) -> None:
        """Append a message. Leading system messages are the system prompt, and one answer is one turn."""
        if not parts:
            return
        if role == "system" and not self.turns and all(type(part) is Text for part in parts):
            self.system += [part for part in parts if type(part) is Text]
        elif role == "assistant" and self.turns and self.turns[-1].role == role:
            self.turns[-1].parts += parts
        else:
            self.turns.append(Turn(role, parts))


@dataclass(frozen=True, slots=True)
class Quirks:
    """How a provider type differs from others that speak the same format. The defaults suit most servers."""

    any_turn_order: bool = False  # many chat templates refuse a late system message, or two user messages in a row
    max_tokens_field: str = "max_tokens"  # in Chat
    extra_tuning: tuple[str, ...] = ()  # sampling fields that it takes in Chat, beyond the common ones
    all_efforts: bool = False  # it knows reasoning efforts below "low" and above "high"
    max_call_id: int | None = None  # in Chat, the longest id of a tool call
    takes_reasoning_text: bool = True  # in Chat, earlier reasoning may be sent back
    needs_reasoning_with_calls: bool = False  # in Chat, a turn with tool calls must have `reasoning_content`
    refused_fields: tuple[str, ...] = ()  # at the top level of Chat
    message_fields: tuple[str, ...] = ()  # in Chat, the only ones that a message may have
    top_p_when_greedy: bool = True  # in Chat, `top_p` may go with a temperature of 0
    renamed_fields: tuple[tuple[str, str], ...] = ()  # OpenAI's name, and its own
    call_id_length: int | None = None  # in Chat, the id of a tool call is exactly this many letters and digits
    prefill_flag: str = ""  # in Chat, what marks a last assistant message as the start of the answer
    max_temperature: float | None = None
    efforts: tuple[str, ...] | None = None  # the reasoning efforts that it takes
    strict_turn_order: bool = False  # in Chat, no user message after a tool's; no assistant's last, or empty
    max_stop_sequences: int | None = None  # in Chat
    thinking_switch: bool = False  # in Chat, `thinking: {type: disabled}` stands for the effort "none"
    refuses_idle_thinking: bool = False  # an effort is an error for a model that does not think
    parses_arguments: bool = False  # in Chat, those of earlier tool calls must be a JSON object
    takes_output_schema: bool = True  # in Chat; if not, only `json_object`
    checks_schemas: bool = False  # by OpenAI's rules: for strict ones, and for the root of a tool's
    reads_api_version: bool = False  # in Messages
    beta_flags: frozenset[str] | None = None  # in Messages, the only ones that it takes
    chat_cache_markers: bool = False  # it takes `cache_control` in Chat
    takes_unsigned_thinking: bool = False  # in Messages
    removes_billing_line: bool = False  # it takes Claude Code's line out of the system prompt itself


class EncodeContext(Struct):
    """Whom a request is encoded for, and what was changed on the way."""

    model: str = ""
    facts: Facts = Facts()
    quirks: Quirks = Quirks()
    converted: bool = True  # if not, the body is the client's own, and only what would be refused is changed
    streamed: bool = False
    api_version: str = ""
    breakpoints: bool = True
    default_max_tokens: int | None = None
    default_effort: str | None = None
    window: int | None = None  # that the prompt and the output limit must fit in
    foreign: Container[str] = ()  # fingerprints of reasoning that this account cannot read

    # What is known of the request:
    headers: Mapping[str, str] = {}  # the client's, unless it is converted; a change replaces them whole
    most_input_tokens: int = 0  # with a window
    body_bytes: int = 0
    has_ids: bool = True
    mixes_formats: bool = False
    cache_markers: Sequence[object] = ()
    prefill: bool = False  # its last turn is meant as the start of the answer
    output_at: str = ""  # the client's name for its output format

    # What became of it:
    dropped: list[str] = []  # what will not take effect as it was sent
    adapted: list[str] = []  # name=value: what was sent in its place
    loss: Loss = Loss.NONE
    stops: list[str] = []  # for the gateway to apply
    output_tool: bool = False  # a tool stands in for the output format
    wants_other_format: bool = False
    wants_conversion: bool = False  # even to its own format, for the sake of what the gateway can then do itself

    def drop(self, name: str, loss: Loss = Loss.SETTING) -> None:
        self.dropped.append(name)
        self.loss = max(self.loss, loss)

    def replace(self, name: str, value: object, loss: Loss = Loss.SETTING) -> None:
        self.adapted.append(f"{name}={value}")
        if loss:
            self.drop(name, loss)

    def own_signature(self, part: Reasoning, format: str) -> ReasoningSignature | None:
        """The part's signature if this upstream can read it. If not, the reasoning is reported as left out."""
        signature = part.signature
        if (
            signature
            and signature.format == format
            and not (signature.data and self.foreign and signature.fingerprint() in self.foreign)
        ):
            return signature
        self.dropped.append("reasoning.history")
        return None

    def tuning(self, request: CanonicalRequest, *known: str) -> Json:
        for name in request.tuning:
            if name not in known:
                self.drop(name)
        return {name: value for name, value in request.tuning.items() if name in known}
