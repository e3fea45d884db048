"""Whether requests are traced, and the trace context that goes upstream. OpenTelemetry is imported only if they are."""

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway.telemetry.otel import Tracer

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
_TRACESTATE = re.compile(r"[ -~]{1,512}")

log = logging.getLogger(__name__)


def context_of(headers: Mapping[str, str]) -> dict[str, str]:
    """The caller's W3C trace context, unchanged; nothing if it is malformed."""
    if not _TRACEPARENT.fullmatch(parent := headers.get("traceparent", "")):
        return {}
    state = headers.get("tracestate", "")
    return {"traceparent": parent} | ({"tracestate": state} if _TRACESTATE.fullmatch(state) else {})


def open_tracer(environment: Mapping[str, str]) -> "Tracer | None":
    """A platform may set these variables for every process, so one that cannot be honoured only earns a warning."""

    def read(*names: str) -> str:
        return next(filter(None, (environment.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")

    has_endpoint = read("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    exporters = read("TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if read("SDK_DISABLED") == "true" or exporters == "none":
        return None
    protocol = read("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if "otlp" not in map(str.strip, exporters.split(",")) or protocol not in ("", "http/protobuf"):
        log.warning("Traces are off: the only exporter is otlp, with the protocol http/protobuf")
        return None
    try:
        from gateway.telemetry.otel import Tracer

        return Tracer()
    except ImportError:
        log.warning("Traces are off: the OTEL_ variables ask for them, but warmgate[otel] is not installed")
    except ValueError:  # its words may quote a header's secret
        log.warning("Traces are off: an OTEL_ variable has a value that OpenTelemetry refuses")
    return None
