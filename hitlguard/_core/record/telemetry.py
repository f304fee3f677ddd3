"""Spans, log events and metrics, through the OpenTelemetry API alone.

Every text that gets here is encodable, and arguments travel as one JSON string. A lone surrogate
or a huge integer would otherwise cost the exporter its whole batch.
"""

from collections.abc import Callable
from contextvars import Token
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace import Span, StatusCode

from ..bind.views import to_json
from ..records import AuditEvent

# The module became public in 1.46, and its earlier name warns from then on.
logs = import_module(
    "opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs"
)

tracer = trace.get_tracer("hitlguard")
_logger = logs.get_logger("hitlguard")
_meter = metrics.get_meter("hitlguard")
calls = _meter.create_counter("hitlguard.calls", "{call}", "Guarded calls that have ended")
pending = _meter.create_up_down_counter("hitlguard.pending", "{request}", "Open requests")
response_time = _meter.create_histogram(
    "hitlguard.response.duration",
    "s",
    "Time from a request to its answer",
    explicit_bucket_boundaries_advisory=[0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600, 7200],
)

_ATTRIBUTES = {
    "request_id": "hitlguard.request.id",
    "tool": "gen_ai.tool.name",
    "session_id": "gen_ai.conversation.id",
    "user": "user.id",
    "call_id": "gen_ai.tool.call.id",
    "error": "error.type",
}
_FIELDS = [
    (index, _ATTRIBUTES.get(field, f"hitlguard.{field}"))
    for index, field in enumerate(AuditEvent._fields)
    if field not in ("type", "time")
]
_WARNINGS = frozenset(["auto_approved", "timeout", "refused", "failed", "alert"])


def _has_log_provider() -> bool:
    provider = type(logs.get_logger_provider())
    return provider is not logs.NoOpLoggerProvider and provider.__name__ != "ProxyLoggerProvider"


# `Logger.enabled` exists from 1.45.
wants_logs: Callable[[], bool] = getattr(_logger, "enabled", _has_log_provider)


class ToolSignals(dict[tuple[int, str], dict[str, Any]]):
    """One tool's span name and attributes. It maps a tier and an outcome to metric attributes."""

    def __init__(self, tool: str, server: str | None) -> None:
        self.span_name = f"guard {tool}"
        self.identity = {"gen_ai.tool.name": tool}
        if server:
            self.identity["hitlguard.server"] = server

    def __missing__(self, key: tuple[int, str]) -> dict[str, Any]:
        self[key] = {**self.identity, "hitlguard.tier": key[0], "hitlguard.outcome": key[1]}
        return self[key]


class Current:
    """Makes a span current. Unlike `use_span`, it never copies an exception's text onto it."""

    __slots__ = ("_ends", "_span", "_token")
    _token: Token[context.Context]

    def __init__(self, span: Span, *, ends: bool = False) -> None:
        self._span, self._ends = span, ends

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)
        if self._ends:
            self._span.end()


def child(parent: Span, name: str, attributes: dict[str, Any]) -> Current:
    span = tracer.start_span(name, trace.set_span_in_context(parent), attributes=attributes)
    return Current(span, ends=True)


def emit(event: AuditEvent, body: Callable[[AuditEvent], str] | None, span: Span | None) -> None:
    """Add the event to the span, and with `body` also send it as a log event."""
    name = f"hitlguard.{event.type}"
    attributes: dict[str, Any] = {
        key: to_json(value) if type(value) is dict else value
        for index, key in _FIELDS
        if (value := event[index]) is not None and value != ()
    }
    timestamp = round(event.time.timestamp() * 1e6) * 1000
    if span:
        span.add_event(name, attributes, timestamp)
    if body:
        severity = logs.SeverityNumber.WARN if event.type in _WARNINGS else logs.SeverityNumber.INFO
        _logger.emit(
            timestamp=timestamp,
            context=trace.set_span_in_context(span) if span else None,
            severity_number=severity,
            severity_text=severity.name,
            body=body(event),
            attributes=attributes,
            event_name=name,
        )


def end(span: Span, attributes: dict[str, Any], error: str | None) -> None:
    if error:
        attributes["error.type"] = error
        span.set_status(StatusCode.ERROR)
    span.set_attributes(attributes)
    span.end()
