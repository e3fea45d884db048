"""Bodies: a request's, within the size limit both as sent and as decompressed, and JSON replies."""

import asyncio
import codecs
import zlib
from typing import Any

import msgspec
import orjson
from aiohttp import web

from gateway.engine.fair_share import SMALL_BODY, UNSHARED, Share
from gateway.errors import GatewayError, bad_request
from gateway.http.aiohttp_internals import HttpProcessingError
from gateway.http.server.incoming import Incoming
from gateway.http.server.sliced_input import SlicedInput
from providers.formats.common import json_parsing, piecewise
from providers.formats.common.ir import InvalidRequest
from providers.formats.common.json_checks import nested_too_deeply

_ENCODINGS = ("gzip", "x-gzip", "deflate")
_BROKEN_BODY = (web.RequestPayloadError, HttpProcessingError, ConnectionError)
_DISCARD_SECONDS = 10
_MAX_RATIO = 1032  # of deflate
_PACKED_PIECE = 4 << 10  # bytes in one call, which makes at most 4 MiB
_MAX_MEMBERS = 64  # a gzip body may be several streams end to end


async def read_body(request: Incoming, limit: int, share: Share | None = None) -> bytes:
    """`share` is told of the body as it comes, and may refuse it."""
    share = share or Share.unlimited()
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "", *_ENCODINGS):
        raise bad_request("The body's Content-Encoding is not supported. Send it plain, or as gzip or deflate.")
    if (declared := request.content_length or 0) > limit:
        raise _too_large(limit)
    _charge_input_to(share, request)
    content, pieces, size = request.content, [], 0
    try:
        while piece := await content.readany():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise _too_large(limit)
            share.hold(size, declared)
            if content.at_eof() and not content.exception():
                break
            if size > SMALL_BODY:
                await share.pace_reading(len(piece))
    except _BROKEN_BODY:
        raise bad_request("The body is cut short, or its chunks are malformed.") from None
    raw = await share.run_on(size, piecewise.join_bytes, pieces) if len(pieces) > 1 else b"".join(pieces)
    pieces.clear()
    if encoding in _ENCODINGS:
        raw = await share.run_on(min(limit, size * _MAX_RATIO), _inflate, raw, limit)
        share.hold(len(raw))
    return raw


async def discard_body(request: web.Request, response: web.StreamResponse, share: Share) -> None:
    """Send a refusal, then read on: many clients look for a reply only once they have sent everything.

    aiohttp would do the same, but as fast as the client can send, and so at other tenants' expense.
    """
    _charge_input_to(share, request)
    try:
        await response.prepare(request)
        await response.write_eof()
        async with asyncio.timeout(_DISCARD_SECONDS):
            while piece := await request.content.readany():
                await share.pace_reading(len(piece))
    except (TimeoutError, GatewayError, *_BROKEN_BODY):
        request.protocol.force_close()


def _charge_input_to(share: Share, request: Incoming) -> None:
    if share is not UNSHARED and isinstance(connection := request.protocol, SlicedInput):
        connection.share = share


def _inflate(packed: bytes, limit: int) -> bytes:
    has_header = packed[:2] == b"\x1f\x8b" or (packed[:1] != b"" and packed[0] & 0x0F == 8)
    pieces, size, rest = [], 0, memoryview(packed)
    try:
        for _ in range(_MAX_MEMBERS):
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
            while rest and not inflater.eof:
                pieces.append(inflater.decompress(given := rest[:_PACKED_PIECE], limit + 1 - size))
                if (size := size + len(pieces[-1])) > limit:
                    raise _too_large(limit, " once decompressed")
                rest = rest[len(given) - len(inflater.unused_data) :]
            if not inflater.eof:
                break
            if not rest:
                return piecewise.join_bytes(pieces)
    except zlib.error:
        pass
    raise bad_request("The body is not valid gzip or deflate data, though its Content-Encoding says so.")


def _too_large(limit: int, when: str = "") -> GatewayError:
    return GatewayError("body_too_large", f"The body is larger than this gateway's limit of {limit} bytes{when}.")


def parse_object(raw: bytes) -> tuple[bytes, dict[str, Any]]:
    """The body without any byte order mark, and its content."""
    if raw.startswith(codecs.BOM_UTF8):
        raw = piecewise.join_bytes([memoryview(raw)[len(codecs.BOM_UTF8) :]])
    try:
        document = json_parsing.loads(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _not_utf8() from None
        raise bad_request(f"The body is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}.") from None
    except InvalidRequest as invalid:
        raise bad_request(invalid.message) from None
    except RecursionError:
        raise bad_request(nested_too_deeply().message) from None
    except orjson.JSONDecodeError as error:
        if not raw or raw.isspace():
            raise bad_request("The body is empty. It must be a JSON object.") from None
        if "UTF-8" in error.msg:  # orjson blames surrogates, whatever the cause
            raise _not_utf8() from None
        if "depth" in error.msg or "recursion" in error.msg:
            raise bad_request(nested_too_deeply().message) from None
        place = f", at character {error.pos}" if error.pos else ""
        raise bad_request(f"The body is not valid JSON: {error.msg}{place}.") from None
    if type(document) is not dict:
        raise bad_request("The body must be a JSON object.")
    return raw, document


def _not_utf8() -> GatewayError:
    return bad_request("The body is not valid JSON: it must be in UTF-8, and not in UTF-16 or a code page.")


def json_reply(document: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=orjson.dumps(document), status=status, headers=headers, content_type="application/json")


def error_reply(error: GatewayError) -> web.Response:
    return web.Response(body=error.body(), status=error.status, headers=error.headers, content_type="application/json")
