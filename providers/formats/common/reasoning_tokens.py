"""Signed and encrypted reasoning, and how it travels through a client of another format.

The gateway keeps none of it. It goes to the client as a token that names the format that issued it,
in a field that the client is bound to send back.
"""

import base64
import hashlib
from collections.abc import Container, Sequence

import msgspec

MARK = "wgate1_"  # in every token and id of our making, so that one scan of a body shows whether it has any
FINGERPRINT = "sig_"
_IN_ID = "__" + MARK
# The caps on a body do not see inside a token. These are far from any that we make, and bound a forged one's entries.
_MAX_LENGTH, _FEW_QUOTES, _BYTES_PER_QUOTE = 4_000_000, 100, 12


class ReasoningSignature(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    format: str  # of the upstream that issued it
    data: str = ""  # empty for reasoning that came unsigned
    kind: str = ""  # the issuer's codec says what this means
    id: str = ""

    def fingerprint(self) -> str:
        return fingerprint(self.data)


SignedReasoning = tuple[ReasoningSignature, str]  # with the reasoning's text, where the client would not keep it
_decode = msgspec.json.Decoder(list[SignedReasoning]).decode


def fingerprint(data: str) -> str:
    return FINGERPRINT + hashlib.sha256(data.encode(errors="replace")).hexdigest()[:24]


def is_unreadable(data: object, foreign: Container[str]) -> bool:
    """Whether a signature field holds one of our tokens, or what another account issued."""
    return type(data) is str and (data.startswith(MARK) or fingerprint(data) in foreign)


def pack(signed: Sequence[SignedReasoning]) -> str:
    return MARK + base64.urlsafe_b64encode(msgspec.json.encode(signed)).decode().rstrip("=")


def unpack(token: str) -> list[SignedReasoning]:
    """A token that was cut or edited holds nothing: the conversation goes on without that reasoning."""
    if len(token) > _MAX_LENGTH:
        return []
    try:
        text = base64.urlsafe_b64decode(token.removeprefix(MARK) + "==")
        quotes = text.count(b'"') - text.count(b'\\"')
        return _decode(text) if quotes <= max(_FEW_QUOTES, len(text) // _BYTES_PER_QUOTE) else []
    except ValueError:
        return []


def read(value: object, native: str, kind: str = "", id: str = "") -> ReasoningSignature | None:
    """The signature in a signature field of format `native`: one of our tokens, or that format's own."""
    if type(value) is not str or not value:
        return None
    if not value.startswith(MARK):
        return ReasoningSignature(native, value, kind, id)
    return next((signature for signature, _ in unpack(value)), None)


def join_id(call_id: str, signed: Sequence[SignedReasoning]) -> str:
    """Chat has no field for a signature, and its clients drop unknown ones; but all return a tool call's id."""
    return f"{call_id}__{pack(signed)}" if signed else call_id


def bare_id(call_id: str) -> str:
    return call_id.partition(_IN_ID)[0]


def in_id(call_id: str) -> list[SignedReasoning]:
    token = call_id.partition(_IN_ID)[2]
    return unpack(token) if token else []
