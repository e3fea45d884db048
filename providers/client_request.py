"""A client's request, and what can be learnt of it before a target is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from providers.formats.common import decoding, fields, json_checks, json_parsing, multipart, tool_history
from providers.formats.common.fields import Params
from providers.formats.common.history_bytes import Span
from providers.formats.common.inspect_request import Findings, Inspection
from providers.formats.common.ir import CanonicalRequest, EncodeContext, InvalidRequest, Json, NotConvertible
from providers.formats.common.state_refs import StateRef, field_refs
from providers.formats.common.surface import Format, Surface
from providers.formats.registry import ENCRYPTING_FORMATS
from providers.usage import BYTES_PER_TOKEN

CAPABILITIES = ("tools", "vision", "documents", "audio", "structured_output", "reasoning")
_COUNTED_MEDIA_TOKENS = 1500  # on the high side, since a client that counts tokens does so to stay within a window
_FALLBACK_FIELDS = ("fallbacks", "models")  # Anthropic's and OpenRouter's


class Encoding(Struct, frozen=True):
    """A request as one model is to get it, or why it cannot be. Attempts share it, so none may change it."""

    format: Format
    context: EncodeContext
    body: Json = {}  # all of it if it is converted; otherwise the top-level fields to replace
    remove: tuple[str, ...] = ()
    error: InvalidRequest | None = None


class ClientRequest(Struct):
    """A client's request, checked.

    If it was resumed from a checkpoint, most of its messages have not been parsed. `outline` and `findings` are then
    at hand, while the first use of `body` or `inspect` reads all of it, and so belongs in the tenant's share of CPU.
    """

    surface: Surface
    route: str  # the path without its version: chat/completions
    raw: bytes
    outline: dict[str, Any]  # the body, except that its earlier messages may lack their text
    streamed: bool
    headers: Mapping[str, str]
    private_fields: tuple[str, ...] = ()  # in the body, and meant for the gateway alone
    form: multipart.Form | None = None
    method: str = "POST"
    query: str = ""
    is_whole: bool = True  # `outline` is the body itself
    known: Span | None = None  # the messages that a checkpoint has
    _known_has_token_mark: bool = False
    # From the surface:
    format: str = ""
    verbatim: bool = False  # it names no model, and goes to its tenant's own account as it is
    generates: bool = True
    sent_as: Format | None = None  # in its latest attempt
    # Worked out at most once, however many targets are weighed or tried. By a target's `drop`, and by model.
    _findings: Findings | None = None
    _decoded: dict[tuple[str, ...], CanonicalRequest | InvalidRequest] = {}
    encodings: dict[object, Encoding] = {}

    def __post_init__(self) -> None:
        surface = self.surface
        self.format, self.generates = surface.format.name, surface.generates
        self.verbatim = surface.routed_by == "account"

    def release(self) -> list[object]:
        """Let go of the body, once no other target can be tried: a stream may last an hour.

        Returns what it was parsed into, which can take long to free.
        """
        parsed: list[object] = [self.outline, self._findings, *self._decoded.values(), *self.encodings.values()]
        self.raw, self.outline, self.form, self._findings = b"", {}, None, None
        self.is_whole, self.known = True, None
        self._decoded.clear()
        self.encodings.clear()
        return parsed

    @property
    def body(self) -> dict[str, Any]:
        """`raw` parsed; of a form, its short text fields."""
        self.parse_whole()
        return self.outline

    @property
    def weight(self) -> int:
        """For `piecewise.dumps`, on any part of it."""
        return json_parsing.weight(self.raw)

    def parse_whole(self) -> None:
        if not self.is_whole:
            self.outline, self.is_whole = json_parsing.loads(self.raw), True

    def resume(self, findings: Findings, known: Span, has_token_mark: bool) -> None:
        """Take what a checkpoint says of the messages in `known`. `findings` are those of the whole request."""
        self._findings, self._known_has_token_mark = findings, has_token_mark
        self.known = known if known.end > known.start else None

    def findings(self) -> Findings:
        """Raises InvalidRequest for a malformed block."""
        return self._findings or self.inspect()

    def inspect(self) -> Inspection:
        """The findings, with the prompt."""
        if not isinstance(self._findings, Inspection):
            if self.form:
                self._findings = Inspection(refs=field_refs(self.form.values()))
            else:
                self._findings = self.surface.inspect(self.route, self.body, ENCRYPTING_FORMATS)
        return self._findings

    def has_token_mark(self) -> bool:
        """Whether it may hold a reasoning token of the gateway's making."""
        raw, mark, known = self.raw, self.surface.token_mark, self.known
        if not known:
            return mark in raw
        return self._known_has_token_mark or raw.find(mark, 0, known.start) >= 0 or raw.find(mark, known.end) >= 0

    def exact_body(self) -> dict[str, Any]:
        """`body`, with no integer rounded as the first parser does those beyond 64 bits."""
        is_exact = self.is_whole and not decoding.may_hold_big_integer(self.raw)
        return self.outline if is_exact else decoding.parse(self.raw)

    def edited(self, remove: list[str], put: Json, params: Params | None = None) -> bytes:
        return fields.edit(self.raw, remove, put, params, self.known) if put or params or remove else self.raw

    def decoded(self, params: Params | None) -> CanonicalRequest:
        """In the intermediate form, without what `params` drops. Raises InvalidRequest."""
        if not (decode := self.surface.decode):
            raise NotConvertible(f"/v1/{self.route}")
        drop = params.drop if params else ()
        if drop not in self._decoded:
            try:
                exact = self.exact_body()
                public = {name: value for name, value in exact.items() if name not in self.private_fields}
                body, dropped = fields.prune(public, drop)
                request = self._decoded[drop] = decode(body)
                if len(self.raw) > json_checks.ALWAYS_FITS:
                    json_checks.count_values(list(decoding.embedded_json(request)))
                tool_history.repair(request)
                request.dropped[:0] = dropped
            except InvalidRequest as error:
                self._decoded[drop] = error.with_traceback(None)
            except RecursionError:
                self._decoded[drop] = InvalidRequest("the body is nested too deeply to convert", "body")
        if isinstance(result := self._decoded[drop], InvalidRequest):
            raise InvalidRequest(result.message, result.field)
        return result

    def input_estimate(self) -> int:
        found = self.findings()
        return max(1, (len(self.raw) - found.media_bytes) // BYTES_PER_TOKEN + found.media * _COUNTED_MEDIA_TOKENS)


@dataclass(frozen=True, slots=True)
class Needs:
    required: frozenset[str]
    preferred: frozenset[str]


def needs(call: ClientRequest) -> Needs:
    found = call.findings()
    return Needs(frozenset(found.required), frozenset(found.preferred))


def state_refs(call: ClientRequest) -> list[StateRef]:
    """What the request refers to that some upstream issued, oldest first."""
    return call.findings().refs


def other_models(call: ClientRequest) -> list[str]:
    """The fields with which it has the upstream run a model besides the one that it asks for."""
    return [name for name in _FALLBACK_FIELDS if call.outline.get(name)] + call.findings().other_models
