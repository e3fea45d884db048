"""A client's request as one upstream model is to get it: in which format, and with which changes.

Nothing here depends on time or chance, so a conversation's prompt is the same on every turn and every replica.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from providers.client_request import ClientRequest, Encoding
from providers.formats.common import decoding, fields
from providers.formats.common.fields import Params
from providers.formats.common.ir import CanonicalRequest, EncodeContext, InvalidRequest, Json, NotConvertible, Quirks
from providers.formats.common.surface import Format
from providers.formats.registry import DEFAULT_SURFACE, by_nearness
from providers.models import table
from providers.models.facts import Facts
from providers.models.families import family_facts
from providers.upstreams.base import ProviderAdapter

_MAX_MODELS = 256  # remembered for each target; through a pattern, names come from callers


class _OutlinesChanged(Exception):
    """The messages cannot be sent as they came, so their text is needed."""


@dataclass(frozen=True, slots=True, eq=False)
class UpstreamModel:
    """All that decides what is sent. The endpoints of a target share one, and with it each request's encoding."""

    name: str
    formats: tuple[str, ...]
    facts: Facts
    quirks: Quirks
    api_version: str
    window: int | None  # if the prompt and the output limit must fit in it together
    target: "TargetSettings"


@dataclass(frozen=True, slots=True, eq=False)
class TargetSettings:
    """What the catalog says of a target."""

    formats: tuple[str, ...] | None = None  # as its provider declares them
    params: Params | None = None
    facts: Facts = Facts()  # noqa: RUF009 - frozen
    like: str = ""  # prefix/model: the table's name for a model that goes by another
    reasoning_effort: str | None = None
    breakpoints: bool = True  # for converted requests to Anthropic and Bedrock that have no markers
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for requests that lack them, by their names in Chat
    _models: dict[tuple[Any, ...], UpstreamModel] = field(default_factory=dict, repr=False)

    def model(self, adapter: ProviderAdapter, name: str, unmapped: str = "") -> UpstreamModel:
        """`unmapped` is its name before an endpoint's `model_map`, which may be the one that the table knows."""
        key = (name, unmapped, adapter.formats_for(name, self.formats), adapter.api_version)
        if (model := self._models.get(key)) is None:
            if len(self._models) >= _MAX_MODELS:
                self._models.clear()
            model = self._models[key] = self._describe(adapter, name, unmapped, key[2])
        return model

    def _describe(self, adapter: ProviderAdapter, name: str, unmapped: str, formats: tuple[str, ...]) -> UpstreamModel:
        prefix, known_as = adapter.price_prefix, name
        if self.like:
            prefix, _, known_as = self.like.partition("/")
        elif unmapped and not table.find(prefix, name):
            known_as = unmapped
        known = known_facts(prefix, known_as)
        facts = self.facts.over(adapter.model_facts(known, known_as))
        if facts.kind in formats and facts.kind != DEFAULT_SURFACE.format.name:
            formats = (facts.kind,)  # it is served in no other
        # In the table, a window is the longest prompt, unless the output may fill all of it.
        window, longest_prompt = facts.context_window, known.context_window
        if window and longest_prompt and window >= longest_prompt > (facts.max_output_tokens or 0):
            window = None
        return UpstreamModel(name, formats, facts, adapter.quirks, adapter.api_version or "", window, self)


@lru_cache(maxsize=1024)
def known_facts(prefix: str, model: str) -> Facts:
    return table.facts(prefix, model).over(family_facts(prefix, model))


def stated_facts(given: Mapping[str, Any]) -> tuple[Facts, str]:
    """A target's `facts`, and the model that they say it is like. Raises ValueError."""
    like = str(given.get("like") or "")
    prefix, _, name = like.partition("/")
    if like and not table.find(prefix, name):
        raise ValueError("'like' should name a model in the gateway's table, such as openai/gpt-5")
    return Facts.stated({name: value for name, value in given.items() if name != "like"}), like


def encoding_for(
    call: ClientRequest, model: UpstreamModel, foreign: Container[str] = (), window: int | None = None
) -> Encoding:
    """Made once for each model, unless an account cannot read some reasoning or an endpoint has a smaller window."""
    if foreign or window:
        return _choose(call, model, foreign, window)
    if (encoding := call.encodings.get(model)) is None:
        encoding = call.encodings[model] = _choose(call, model, (), None)
    return encoding


def _choose(call: ClientRequest, model: UpstreamModel, foreign: Container[str], window: int | None) -> Encoding:
    """The nearest format that can say all of the request, or else the one that loses least."""
    tried: list[Encoding] = []
    surface = call.surface
    for format in by_nearness(call.format, model.formats) if surface.decode else (surface.format,):
        for converted in (False, True) if format is surface.format else (True,):
            try:
                encoding = _encode(call, format, _context(call, model, converted, foreign, window), model.target)
            except _OutlinesChanged:
                call.parse_whole()
                encoding = _encode(call, format, _context(call, model, converted, foreign, window), model.target)
            context = encoding.context
            if not (encoding.error or context.wants_other_format or context.wants_conversion):
                return encoding
            tried.append(encoding)
            if not (context.wants_conversion and surface.decode):
                break
    return min(tried, key=_badness)


def _badness(encoding: Encoding) -> tuple[bool, int, bool]:
    if encoding.error:
        return True, 0, False
    return False, encoding.context.loss, encoding.context.wants_conversion


def _context(
    call: ClientRequest, model: UpstreamModel, converted: bool, foreign: Container[str], window: int | None
) -> EncodeContext:
    target, found = model.target, call.findings()
    context = EncodeContext(model.name, model.facts, model.quirks, converted, call.streamed, model.api_version)
    context.foreign, context.default_effort = foreign, target.reasoning_effort
    context.body_bytes = call.weight
    if window := min(window, model.window) if window and model.window else window or model.window:
        context.window, context.most_input_tokens = window, call.input_estimate() * 4 // 3
    if not converted:
        context.headers, context.has_ids, context.mixes_formats = call.headers, found.has_ids, found.mixes_formats
        context.cache_markers = found.cache_markers
        return context
    params, context.breakpoints = target.params, target.breakpoints
    limit = (params.override.get("max_tokens") or params.default.get("max_tokens")) if params else None
    context.default_max_tokens = limit if type(limit) is int else None
    return context


def _encode(call: ClientRequest, format: Format, context: EncodeContext, target: TargetSettings) -> Encoding:
    try:
        if context.converted:
            return Encoding(format, context, _convert(call, format, context, target))
        return _pass_through(call, context, target)
    except InvalidRequest as error:
        return Encoding(format, context, error=error.with_traceback(None))
    except RecursionError:
        return Encoding(format, context, error=InvalidRequest("the body is nested too deeply", "body"))


def _convert(call: ClientRequest, format: Format, context: EncodeContext, target: TargetSettings) -> Json:
    request = call.decoded(target.params)
    if target.defaults:
        request = _with_defaults(request, target.defaults)
    if not format.encode:
        raise NotConvertible(f"/v1/{call.route}")
    if request.wants_images and not format.makes_images:
        raise NotConvertible("modalities")
    context.dropped += request.dropped
    context.adapted += request.adapted
    context.loss, context.prefill = request.loss, request.prefill
    context.output_at = request.output.at if request.output else ""
    body = format.encode(request, context)
    if format.adapt:
        format.adapt(body, context)
    return body


def _with_defaults(request: CanonicalRequest, defaults: Mapping[str, Any]) -> CanonicalRequest:
    tuning = dict(defaults)
    limit, stop = tuning.pop("max_tokens", None), tuning.pop("stop", [])
    return replace(
        request, tuning=tuning | request.tuning, max_tokens=request.max_tokens or limit, stop=request.stop or stop
    )


def _pass_through(call: ClientRequest, context: EncodeContext, target: TargetSettings, exact: bool = False) -> Encoding:
    """Only the top-level fields that change are written again."""
    surface, params = call.surface, target.params
    has_reasoning = surface.nearest and (context.foreign or (context.has_ids and call.has_token_mark()))
    # Removing reasoning edits the body, and the first parse rounds integers beyond 64 bits.
    given = decoding.parse(call.raw) if has_reasoning or exact else call.outline
    body = dict(given)
    put: Json = {}
    if params and params.drop:
        body, context.dropped = fields.prune(body, params.drop)
    if target.defaults:
        body |= surface.lacking(body, target.defaults)
    if has_reasoning:
        put, dropped = surface.remove_foreign_reasoning(body, context.foreign)
        body |= put
        context.dropped += dropped
    if surface.format.adapt and surface.routed_by == "model":
        surface.format.adapt(body, context)
    if not put and body == given:
        return Encoding(surface.format, context, {})
    changed = {name: value for name, value in body.items() if name in put or name not in given or value != given[name]}
    if surface.prompt_field in changed and given is call.outline and not call.is_whole:
        raise _OutlinesChanged
    is_nested = any(isinstance(value, dict | list) for value in changed.values())
    if is_nested and given is call.outline and _may_be_rounded(call, changed):
        context.headers = call.headers
        return _pass_through(call, context, target, exact=True)
    return Encoding(surface.format, context, changed, tuple(name for name in given if name not in body))


def _may_be_rounded(call: ClientRequest, changed: Json) -> bool:
    if call.known and call.known.field not in changed:
        return any(map(decoding.may_hold_big_integer, (call.raw[: call.known.start], call.raw[call.known.end :])))
    return decoding.may_hold_big_integer(call.raw)
