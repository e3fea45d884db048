"""From a client's request and a chosen target to the bytes to send, and the reader of the reply."""

import hashlib
import secrets
import time
from collections.abc import Container
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec import Struct

from providers.adaptation import UpstreamModel, encoding_for
from providers.client_request import ClientRequest, Encoding
from providers.formats.common import cache_markers, converted, decoding, emulation, fields, piecewise
from providers.formats.common.fields import Params
from providers.formats.common.ir import InvalidRequest, NotConvertible, Ttl
from providers.formats.common.relay import Relay, Reply
from providers.formats.common.reply_events import MAX_ECHOED_BYTES, ReplyContext, ReplyReader, dumps
from providers.formats.common.surface import Format, ReplyOptions
from providers.formats.common.typed_relay import document
from providers.formats.registry import DEFAULT_SURFACE, FORMATS, MAIN_SURFACES, nearest
from providers.upstreams.base import ProviderAdapter, with_query
from providers.usage import Usage, count

MAX_DROPPED = 32  # they go in a header
_MAX_CACHE_KEY = 64
_TEMPLATE_FIELDS = "model messages tools chat_template_kwargs add_generation_prompt continue_final_message".split()  # noqa: SIM905
_QUERY_NAMES = frozenset(
    (
        "after",
        "before",
        "beta",
        "include",
        "include[]",
        "include_obfuscation",
        "limit",
        "order",
        "starting_after",
        "stream",
    )
)


class UpstreamOptions(Struct, frozen=True):
    """What the gateway adds to a request for the sake of the upstream's cache, or takes from it to move it."""

    prompt_cache_key: str | None = None  # for OpenAI and Azure, if the caller sent none
    cache_salt: str | None = None  # for vLLM and SGLang, in place of the caller's
    foreign: Container[str] = ()  # ids of strippable state refs that this account did not issue
    window: int | None = None  # as the endpoint gives it, if the request may not fit
    marker_ttl: Ttl | None = None  # for every cache marker, the client's and ours


_NO_OPTIONS = UpstreamOptions()


class Exchange:
    """One attempt at a request, in the client's own format."""

    def __init__(
        self,
        call: ClientRequest,
        adapter: ProviderAdapter,
        format: Format,
        model: UpstreamModel,
        options: UpstreamOptions,
        encoding: Encoding | None,
    ) -> None:
        self._call = call
        self._model = model
        self._adapter = adapter
        self.format = format  # the upstream's
        self._asked_for_usage = False
        self.method = call.method
        self.streamed = call.streamed  # whether a successful reply is for `relay` rather than `read`
        self.content_type: str | None = None  # for the client; None means the upstream's own
        self.ready: Reply | None = None  # the answer, if no upstream need be asked
        self.url = ""
        self.headers: dict[str, str] = {}
        self.body = b""
        self.dropped: list[str] = []  # what will not take effect as the client sent it
        self.adapted: list[str] = []  # name=value: what was sent in its place
        self._encoding = encoding
        if encoding:
            self.dropped, self.adapted = encoding.context.dropped.copy(), encoding.context.adapted
        self._build(model.name, model.target.params, options)
        self._encoding = None  # a stream may last an hour
        if adapter.session_header and options.prompt_cache_key and not (self.ready or call.verbatim):
            self.headers.setdefault(adapter.session_header, options.prompt_cache_key)
        if self.dropped:
            self.dropped = list(dict.fromkeys(self.dropped))[:MAX_DROPPED]
        if self.adapted:
            self.adapted = list(dict.fromkeys(self.adapted))[:MAX_DROPPED]

    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        call, adapter, surface = self._call, self._adapter, self._call.surface
        self.url = adapter.address(surface.upstream_route(call.route), model, call.streamed)
        if call.query and surface.forwards_query and adapter.takes_query:
            self.url = with_query(self.url, urlencode([p for p in parse_qsl(call.query) if p[0] in _QUERY_NAMES]))
        encoding = self._encoding
        asked = encoding.context.headers if encoding else call.headers
        self.headers = adapter.format_headers(self.format, asked)
        if call.raw:
            self.headers["content-type"] = call.headers["content-type"] if call.form else "application/json"
        remove = [*call.private_fields, *(encoding.remove if encoding else ())]
        put = dict(encoding.body) if encoding else {}
        if surface.routed_by == "state":
            self.body = call.edited(remove, put)
            return
        named, unnamed = surface.model_edits(call.outline, model)
        put |= named
        remove += unnamed
        if call.streamed and (usage_fields := self._usage_fields()):
            self._asked_for_usage = True
            put |= usage_fields
        if call.form:
            self.dropped = [name for name in params.drop if name in call.body] if params else []
            self.body = call.form.edit(remove, put, params) if put or params or remove else call.raw
            return
        if options.marker_ttl:
            body = call.exact_body() | put
            put |= cache_markers.with_ttl({name: body[name] for name in body if name not in remove}, options.marker_ttl)
        if surface.takes_cache_fields:
            takes_key = adapter.takes_cache_key and not call.outline.get("prompt_cache_key")
            put |= self._cache_fields(options.prompt_cache_key if takes_key else None, options)
        if envelope := adapter.envelope(self.format, asked):
            self.content_type = _content_type(call)
            put = {name: value for name, value in put.items() if name not in envelope.remove} | envelope.put
            remove += envelope.remove
        self.body = call.edited(remove, put, params)

    def _usage_fields(self) -> dict[str, Any]:
        wanted = self._call.surface.usage_fields(self._call.outline)
        return wanted if wanted.keys().isdisjoint(self._model.quirks.refused_fields) else {}

    def _cache_fields(self, key: str | None, options: UpstreamOptions) -> dict[str, str]:
        put = {}
        if key and self.format.cache_key != "never" and self._model.facts.prompt_cache_key is not False:
            put["prompt_cache_key"] = key if len(key) <= _MAX_CACHE_KEY else hashlib.sha256(key.encode()).hexdigest()
        if options.cache_salt and self._adapter.takes_cache_salt:
            put["cache_salt"] = options.cache_salt
        return put

    def relay(self) -> Relay:
        """The reader of a streamed reply."""
        call, adapter = self._call, self._adapter
        stores = adapter.stores_responses
        options = ReplyOptions(call.route, call.outline, stores, self._asked_for_usage, adapter.framer())
        return call.surface.relay(options)

    def read(self, body: bytes) -> Reply:
        """Read a whole JSON reply."""
        call = self._call
        return call.surface.read_reply(body, ReplyOptions(call.route, call.outline, self._adapter.stores_responses))


class _Converted(Exchange):
    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        call, adapter, format = self._call, self._adapter, self.format
        encoding = self._encoding
        assert encoding is not None  # or `prepare` would not have chosen this
        self._encoded = encoding.context
        request = call.decoded(params)
        self.url = adapter.address(format.route, model, call.streamed)
        self.headers = adapter.format_headers(format, self._encoded.headers) | {"content-type": "application/json"}
        self.content_type = _content_type(call)
        takes_key = adapter.takes_cache_key or format.cache_key == "if_converted"
        key = request.cache_key or options.prompt_cache_key
        body = encoding.body | self._cache_fields(key if takes_key else None, options)
        if options.marker_ttl:
            body |= cache_markers.with_ttl(body, options.marker_ttl)
        if adapter.takes_cache_salt and "cache_salt" in call.outline:
            body.setdefault("cache_salt", call.outline["cache_salt"])
        if envelope := adapter.envelope(format, self._encoded.headers):
            body = envelope.put | {name: value for name, value in body.items() if name not in envelope.remove}
        self._finish(body, params)
        settings = {
            name: value for name, value in call.outline.items() if name not in (call.surface.prompt_field, "system")
        }
        settings = fields.smallest(settings, MAX_ECHOED_BYTES, call.weight)
        self._context = ReplyContext(
            aliases=request.aliases,
            stop=request.stop,
            body=fields.prune(settings, params.drop)[0] if params else settings,
            source=format.name,
            signs_text=format.signs_reasoning_text,
            model=model,
            id=secrets.token_hex(12),
            created=int(time.time()),
            input_estimate=call.input_estimate(),
        )

    def _finish(self, body: dict[str, Any], params: Params | None) -> None:
        if params:
            body, dropped = fields.prune(body, params.drop)
            body = params.apply(body)
            self.dropped += dropped
        self.body = piecewise.dumps(body, dumps, self._call.weight)

    def _reader(self) -> ReplyReader:
        reader, writer = self.format.reader, self._call.surface.writer
        assert reader is not None and writer is not None  # they come with the encoder and the decoder
        return reader(emulation.writer_for(writer, self._context, self._encoded))

    def relay(self) -> Relay:
        return converted.ConvertedRelay(self._reader(), self._adapter.framer())

    def read(self, body: bytes) -> Reply:
        return converted.read_reply(self._reader(), body)


class _ConvertedEmbeddings(_Converted):
    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        assert self.format.embeddings is not None  # or `prepare` would not have chosen this
        self._codec = self._adapter.embeddings or self.format.embeddings
        self.url = self._adapter.url(self._codec.route, model)
        self.headers = {"content-type": "application/json"}
        self.streamed, self.content_type = False, "application/json"
        body, self.dropped = fields.prune(self._call.body, params.drop if params else ())
        known = ("model", "input", "dimensions", "encoding_format", "user", *self._call.private_fields)
        self.dropped += [decoding.label(name) for name in body if name not in known]
        self._finish(self._codec.encode(body, model), params)

    def read(self, body: bytes) -> Reply:
        return self._codec.read_reply(body, self._call.body, self._model.name)


class _RestatedEmbeddings(Exchange):
    """Embeddings in a client's own dialect, sent as OpenAI's would be."""

    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        call, surface = self._call, MAIN_SURFACES[self._call.format]
        assert call.surface.dialect is not None  # or `prepare` would not have chosen this
        self._dialect = call.surface.dialect
        body, dropped = self._dialect.decode(call.body)
        raw = piecewise.dumps(body, dumps, call.weight)
        restated = ClientRequest(surface, surface.format.route, raw, body, False, call.headers)
        self._inner = inner = prepare(restated, self._adapter, self._model, options)
        self.url, self.headers, self.body, self.dropped = inner.url, inner.headers, inner.body, dropped + inner.dropped

    def read(self, body: bytes) -> Reply:
        reply = self._inner.read(body)
        return reply if reply.failure else converted.rewritten(self._dialect.write, reply)


class _Estimated(Exchange):
    """A count of tokens for an upstream that cannot be asked for one."""

    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        self.streamed, self.content_type = False, "application/json"
        self.ready = estimated_count(self._call)


class _Tokenized(_Converted):
    """An exact count of tokens, from a server's own tokenizer and chat template."""

    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        assert self._encoding is not None  # or `prepare` would not have chosen this
        self.url = self._adapter.url("tokenize", model)
        self.headers = {"content-type": "application/json"}
        self.streamed, self.content_type = False, "application/json"
        body = params.apply(dict(self._encoding.body)) if params else self._encoding.body
        templated = {name: body[name] for name in _TEMPLATE_FIELDS if name in body}
        self.body = piecewise.dumps(templated, dumps, self._call.weight)

    def read(self, body: bytes) -> Reply:
        if (tokens := count(document(body), "count")) is None:
            return estimated_count(self._call)
        return Reply(dumps(self._call.surface.token_count(tokens)), Usage())


class _Verbatim(Exchange):
    """Files, batches and the like."""

    def _build(self, model: str, params: Params | None, options: UpstreamOptions) -> None:
        call, adapter = self._call, self._adapter
        self.url = with_query(
            adapter.resource_url(call.route), urlencode([p for p in parse_qsl(call.query) if p[0] != "api-version"])
        )
        self.headers = adapter.format_headers(FORMATS[adapter.formats[0]], call.headers)
        if call.raw:
            self.headers["content-type"] = call.headers.get("content-type", "application/json")
        self.body = call.raw


def prepare(
    call: ClientRequest, adapter: ProviderAdapter, model: UpstreamModel, options: UpstreamOptions = _NO_OPTIONS
) -> Exchange:
    """Raises InvalidRequest if there is an `obstacle`."""
    surface, format = call.surface, _nearest_format(call, model)
    kind: type[Exchange] = Exchange
    encoding = None
    if call.verbatim:
        kind = _Verbatim
    elif surface.counts_tokens and not (format is surface.format and adapter.has_count_route(call.route)):
        encoding = _as_chat(call, model) if adapter.tokenizes_chat else None
        kind = _Tokenized if encoding else _Estimated
    elif surface.dialect:
        kind = Exchange if format is surface.dialect.native and not adapter.embeddings else _RestatedEmbeddings
    elif surface.embeds and format.embeddings:
        kind = _ConvertedEmbeddings
    elif not call.form:
        encoding = encoding_for(call, model, options.foreign, options.window)
        if error := encoding.error or (None if surface.decode else obstacle(call, model)):
            raise InvalidRequest(error.message, error.field)
        kind, format = _Converted if encoding.context.converted else Exchange, encoding.format
    call.sent_as = format
    return kind(call, adapter, format, model, options, encoding)


def obstacle(call: ClientRequest, model: UpstreamModel) -> InvalidRequest | None:
    """What keeps `call` from this model, if anything. `prepare` reuses the encoding that shows it."""
    surface = call.surface
    if surface.decode:
        return encoding_for(call, model).error
    format = _nearest_format(call, model)
    if format is surface.format or surface.counts_tokens:
        return None
    if not (surface.embeds and format.embeddings):
        return NotConvertible(f"/v1/{call.route}", f"It needs a provider that speaks {call.format}.")
    if surface.dialect:
        return None
    try:
        format.embeddings.check(call.body)
    except InvalidRequest as error:
        return error
    return None


def tokenizer_input(body: dict[str, Any], size: int) -> list[int] | bytes | None:
    """For a body as a self-hosted server got it: its prompt's token ids, or else what to send to its /tokenize."""
    prompt = body.get("prompt")
    if type(prompt) is list:
        return prompt if all(type(token) is int for token in prompt) else None
    if type(prompt) is str or DEFAULT_SURFACE.prompt_field in body:
        templated = {name: body[name] for name in (*_TEMPLATE_FIELDS, "prompt") if name in body}
        return piecewise.dumps(templated, dumps, size)
    return None


def estimated_count(call: ClientRequest) -> Reply:
    return Reply(dumps(call.surface.token_count(call.input_estimate())), Usage())


def _as_chat(counting: ClientRequest, model: UpstreamModel) -> Encoding | None:
    """The request whose tokens are to be counted, converted to Chat if it can be."""
    surface = MAIN_SURFACES[counting.format]
    call = ClientRequest(surface, surface.format.route, counting.raw, counting.body, False, counting.headers)
    call.private_fields = counting.private_fields
    encoding = encoding_for(call, replace(model, formats=(DEFAULT_SURFACE.format.name,)))
    return None if encoding.error else encoding


def _nearest_format(call: ClientRequest, model: UpstreamModel) -> Format:
    wire = nearest(call.format, model.formats)
    return FORMATS[wire[0]] if wire else call.surface.format


def _content_type(call: ClientRequest) -> str:
    return "text/event-stream" if call.streamed else "application/json"
