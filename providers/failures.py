"""What an upstream's error means: whose fault it is, how much of the upstream it is about, and for how long.

The status alone does not decide. The first `ErrorRule` that matches does: those for any request come first, then a
provider type's own `errors`, then the general ones.
"""

import enum
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

OVERFLOW_CODE = "context_length_exceeded"


class FailureKind(enum.StrEnum):
    REQUEST = "request"  # the caller's fault: any endpoint would refuse it
    OVERFLOW = "overflow"  # the prompt does not fit this model's window
    UNSUPPORTED = "unsupported"  # this server or account does not take such a request; another may
    MODEL = "model"  # this account or server lacks the model
    AUTH = "auth"
    QUOTA = "quota"
    RATE = "rate"
    SERVER = "server"
    CONNECT = "connect"
    TIMEOUT = "timeout"


class Scope(enum.StrEnum):
    """What else is expected to fail in the same way."""

    REQUEST = "request"  # nothing
    MODEL_ON_KEY = "model_on_key"
    KEY_IF_CONFIRMED = "key_if_confirmed"  # perhaps the whole key; until more evidence comes, the model on it
    KEY = "key"  # only for what no request can provoke
    MODEL_ON_ENDPOINT = "model_on_endpoint"
    ENDPOINT = "endpoint"


_USUAL_SCOPES = {
    FailureKind.MODEL: Scope.MODEL_ON_KEY,
    FailureKind.RATE: Scope.MODEL_ON_KEY,
    FailureKind.AUTH: Scope.KEY_IF_CONFIRMED,
    FailureKind.QUOTA: Scope.KEY_IF_CONFIRMED,
    FailureKind.SERVER: Scope.MODEL_ON_ENDPOINT,
    FailureKind.TIMEOUT: Scope.MODEL_ON_ENDPOINT,
    FailureKind.CONNECT: Scope.ENDPOINT,
}


@dataclass(frozen=True, slots=True)
class ErrorRule:
    """One row of a table of errors. It matches if all the conditions that it has do. Patterns ignore case."""

    kind: FailureKind
    scope: Scope | None = None  # if not the kind's usual one
    seconds: float | None = None  # of the first cooldown, if not the kind's usual
    status: tuple[int, ...] = ()
    code: str = ""  # a pattern for the whole of one of the error's codes
    # A pattern for the start of the message. Further on it may quote the caller, who must not be able to cool a key.
    says: str = ""
    has_retry_after: bool = False

    def matches(self, failure: "Failure") -> bool:
        if self.status and failure.status not in self.status:
            return False
        if self.has_retry_after and failure.retry_after is None:
            return False
        if self.code and not any(re.fullmatch(self.code, code, re.IGNORECASE) for code in failure.codes):
            return False
        return re.match(self.says, failure.message, re.IGNORECASE | re.DOTALL) is not None


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    reason: str  # in our own words, so fit for logs and errors
    status: int = 0  # 0 if the upstream reported no error, and the judgement is the gateway's
    retry_after: float | None = None
    # The upstream's own words. They may quote a prompt or a key: never log them.
    message: str = ""
    body: bytes = b""
    codes: tuple[str, ...] = ()
    rule: ErrorRule | None = None  # that decided its kind

    @property
    def scope(self) -> Scope:
        return (self.rule and self.rule.scope) or _USUAL_SCOPES.get(self.kind, Scope.REQUEST)

    @property
    def client_status(self) -> int:
        """For a refusal that is passed on. Some servers refuse with a 500, which clients would retry."""
        return 400 if self.kind is FailureKind.OVERFLOW or self.status in (0, 500) else self.status


_OVERFLOW_WORDS = (
    r"maximum (context|prompt|model) length|(prompt|input) (is )?too long|exceed context limit"
    r"|exceeds the (available context size|context (window|length)|maximum number of tokens)"
    r"|exceeds the maximum allowed (input )?length|context length exceeded|but the configured context size is"
    r"|`inputs` tokens \+ `max_new_tokens` must be|prompt token count of \d+ exceeds the limit"
    r"|tokens in request more than max tokens allowed|trying to keep the first \d+ tokens when context"
    r"|(longer|greater) than the (model's )?context length|context window exceeds limit"
    r"|reduce the length of the messages|exceeded model token limit|range of input length should be"
    r"|too many tokens: total number|prompt exceeds max length"
    r"|max_tokens must be at least 1, got -\d\d"  # older vLLM, which gives the room that is left as the limit
)
_QUOTA_WORDS = (
    r"credit balance is too low|exceeded your current quota|insufficient (account )?(balance|credits?|funds|quota)"
    r"|out of credits?|credits? (are |is )?exhausted"
)
_OWN_WORDS = r"[^'\"`:]{0,120}"  # what comes before any quotation
_REFUSED = (400, 413, 422, 500)

_OF_ANY_REQUEST = (
    ErrorRule(FailureKind.OVERFLOW, code=f"{OVERFLOW_CODE}|exceed_context_size_error|tokens_limit_reached"),
    ErrorRule(FailureKind.OVERFLOW, status=_REFUSED, says=f".*?({_OVERFLOW_WORDS})"),
    # A validator's message begins with a field's name, which the caller chose, and may have made too long to read.
    ErrorRule(FailureKind.REQUEST, status=(400, 422), says=".*?: Extra inputs are not permitted|.{2000}"),
)
_GENERAL = (
    ErrorRule(FailureKind.QUOTA, code=r"insufficient_(quota|balance)\w*|billing_\w+"),
    ErrorRule(FailureKind.UNSUPPORTED, status=(413, 429), says="Request too large for"),  # over the key's whole limit
    ErrorRule(FailureKind.RATE, status=(402, 429), has_retry_after=True),
    ErrorRule(FailureKind.QUOTA, status=(402,)),
    ErrorRule(FailureKind.QUOTA, status=(400, 403, 429, 500), says=f"{_OWN_WORDS}({_QUOTA_WORDS})"),
    ErrorRule(FailureKind.RATE, status=(429,)),
    ErrorRule(FailureKind.AUTH, status=(401,)),
    ErrorRule(FailureKind.MODEL, code="model_not_(found|available)|model_decommissioned|DeploymentNotFound"),
    ErrorRule(
        FailureKind.MODEL,
        status=(403, 404, 410),
        says=rf"model:|{_OWN_WORDS}\bmodels?\b.{{0,200}}(not found|not exist|no longer available)",
    ),
    ErrorRule(FailureKind.REQUEST, status=(403,), says=r".*?(moderation|flagged|content[_ ](policy|filter))"),
    ErrorRule(FailureKind.REQUEST, status=(403,), code=r".*(moderation|content_policy|content_filter).*"),
    ErrorRule(FailureKind.AUTH, status=(403,)),
    ErrorRule(FailureKind.UNSUPPORTED, status=(404, 405, 501)),
    ErrorRule(FailureKind.SERVER, status=(407, 408, 424)),
    ErrorRule(FailureKind.REQUEST, status=tuple(range(400, 500))),
    ErrorRule(FailureKind.SERVER),
)
_GAVE_UP = ErrorRule(FailureKind.SERVER, Scope.REQUEST)

_MAX_MESSAGE = 2000
_MAX_CODES = 32
_SLUG = re.compile(r"[A-Za-z][A-Za-z_.]{2,47}")
_DETAIL_CODES = ("reason", "error_code", "quotaId")  # other details may quote the caller
_WAIT_IN_WORDS = re.compile(r"(?:try again in|retry after) (?:(\d{1,4})m)?(\d{1,6}(?:\.\d+)?) ?(ms|s)")
# The status that an error would have had, for one that arrives inside a 200.
_IMPLIED_STATUSES = {
    429: r"rate_?limit|slow_down|throttling|RESOURCE_EXHAUSTED|too_many_requests|insufficient_quota",
    401: r"authentication|invalid_api_key",
    400: r"invalid_|BadRequest|validation|content_filter|(^|_)image(_|$)|_policy|data_residency|context_length",
}


def broken(reason: str) -> Failure:
    """A reply that is not what the protocol promises."""
    return Failure(FailureKind.SERVER, reason)


def gave_up(reason: str) -> Failure:
    """The model went wrong in this one reply, or was asked for too much. That says nothing about the endpoint."""
    return Failure(FailureKind.SERVER, reason, rule=_GAVE_UP)


def classify(status: int, body: bytes, headers: Mapping[str, str] | None = None, *, code: str = "") -> Failure:
    """Read an error reply by the general rules. A status of 200 stands for an error inside a reply or stream.

    `code` is one that the provider gives outside the body.
    """
    error = error_object(body)
    message = _message(error)
    labels = [str(error[name])[:200] for name in ("code", "type", "status") if type(error.get(name)) in (str, int)]
    labels += [code[:200]] if code else []
    details = _details(error)
    named = [detail[name][:200] for detail in details for name in _DETAIL_CODES if type(detail.get(name)) is str]
    reason = f"answered {status}" if status != 200 else "reported an error inside its reply"
    if slug := next((label for label in labels if _SLUG.fullmatch(label)), None):
        reason += f" ({slug})"
    if status == 200:
        status = _implied_status(error.get("code"), labels)
    wait = wait_in_headers(headers or {})
    if wait is None and status == 429:
        wait = _wait_in_body(details, message)
    return apply_rules(Failure(FailureKind.SERVER, reason, status, wait, message, body, (*labels, *named)), ())


def apply_rules(failure: Failure, own: Sequence[ErrorRule]) -> Failure:
    """The failure as it reads with a provider's own rules."""
    rule = next(rule for rule in (*_OF_ANY_REQUEST, *own, *_GENERAL) if rule.matches(failure))
    return replace(failure, kind=rule.kind, rule=rule)


def as_text(value: object) -> str:
    """`str`, for an upstream's value, which may be nested too deeply to print."""
    try:
        return str(value)
    except RecursionError:
        return ""


def error_object(body: bytes) -> dict[str, Any]:
    """The error's fields: nested (OpenAI), flat (SGLang), a string (Ollama) or in an array (Gemini, Cloudflare)."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return {"message": body[:_MAX_MESSAGE].decode(errors="replace")}
    if isinstance(document, dict) and isinstance(document.get("errors"), list):
        document = document["errors"] or document
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return {"message": document} if isinstance(document, str) else {}
    error = document.get("error") or document
    return error if isinstance(error, dict) else document | {"message": error}


def _message(error: dict[str, Any]) -> str:
    said = error.get("message") or error.get("Message") or error.get("detail") or ""
    message = as_text(said[:_MAX_CODES] if type(said) is list else said)  # a validator's faults are worth reading
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and isinstance(raw := metadata.get("raw"), str):  # the error that OpenRouter got
        inner = error_object(raw.encode(errors="replace")).get("message")
        message += f": {inner if isinstance(inner, str) else raw}"
    return message[:_MAX_MESSAGE]


def _details(error: dict[str, Any]) -> list[dict[str, Any]]:
    """Anthropic's one object, or Google's list, with the quota violations in it."""

    def objects(value: object) -> list[dict[str, Any]]:
        return [item for item in (value if isinstance(value, list) else [value])[:_MAX_CODES] if isinstance(item, dict)]

    details = objects(error.get("details"))
    return (details + [violation for detail in details for violation in objects(detail.get("violations"))])[:_MAX_CODES]


def _implied_status(code: Any, labels: list[str]) -> int:
    if type(code) in (int, str) and re.fullmatch(r"[45]\d\d", str(code), re.ASCII):
        return int(code)
    for status, pattern in _IMPLIED_STATUSES.items():
        if any(re.search(pattern, label, re.IGNORECASE) for label in labels):
            return status
    return 500


def wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (text := headers.get(name)) is None:
            continue
        try:
            seconds = float(text) * unit
        except ValueError:
            try:
                seconds = max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    return None


def _wait_in_body(details: list[dict[str, Any]], message: str) -> float | None:
    """Gemini has a field for it. Inside a stream, where there are no headers, OpenAI and Azure say it in words."""
    for detail in details:
        if delay := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)s", as_text(detail.get("retryDelay"))):
            return float(delay[1])
    if said := _WAIT_IN_WORDS.search(message):
        return 60 * int(said[1] or 0) + float(said[2]) * (0.001 if said[3] == "ms" else 1)
    return None
