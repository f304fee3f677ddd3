"""Spans, log events and metrics, through the OpenTelemetry API alone.

Every text that gets here is encodable, and arguments travel as one JSON string. A lone surrogate
or a huge integer would otherwise cost the exporter its whole batch.
"""

from collections.abc import Callable
from contextvars import Token
from importlib import import_module
from importlib.util import find_spec
from typing import Any, get_args

from opentelemetry import metrics, trace
from opentelemetry.context import Context, attach, detach
from opentelemetry.trace import Span, SpanKind, StatusCode

from ..arguments.views import to_json
from ..base.records import AuditEvent, EventType
from .line import short_line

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
_KEYS = {
    field: _ATTRIBUTES.get(field, f"hitlguard.{field}")
    for field in AuditEvent._fields
    if field not in ("type", "time")
}
_WARNINGS = ("auto_approved", "timeout", "expired", "refused", "failed", "alert")
_KINDS = {
    type: (f"hitlguard.{type}", logs.SeverityNumber[level], level)
    for type in get_args(EventType)
    for level in ["WARN" if type in _WARNINGS else "INFO"]
}
INTERNAL = SpanKind.INTERNAL
wants_logs: Callable[[], bool] = _logger.enabled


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

    __slots__ = ("_ends", "_token", "context")
    _token: Token[Context]

    def __init__(self, span: Span, *, ends: bool = False) -> None:
        self.context = trace.set_span_in_context(span)
        self._ends = span if ends else None

    def __enter__(self) -> None:
        self._token = attach(self.context)

    def __exit__(self, *_: object) -> None:
        detach(self._token)
        if self._ends:
            self._ends.end()


class CallTelemetry:
    """Where one call's events go: onto its span, into log events, or both."""

    __slots__ = ("_arguments", "_context", "_json", "_logs", "_span", "is_heard")

    def __init__(
        self, logs: bool, span: Span | None = None, context: Context | None = None
    ) -> None:
        self._context = context
        self._span = span if span and span.is_recording() else None
        self._logs = logs
        self._arguments: object = None
        self.is_heard = logs or self._span is not None

    @property
    def keeps_record(self) -> bool:
        """Whether log events are taken.

        A span is no record: it is lost with a killed process, and drops its oldest events.
        """
        return self._logs

    def child(self, name: str, attributes: dict[str, Any]) -> Current:
        return Current(tracer.start_span(name, self._context, INTERNAL, attributes), ends=True)

    def emit(self, event: AuditEvent) -> None:
        if event.arguments is not self._arguments:
            self._arguments, self._json = event.arguments, to_json(event.arguments)
        name, severity, severity_text = _KINDS[event.type]
        # Empty fields are left out, but for those that mean something when empty.
        attributes = {key: value for name, key in _KEYS.items() if (value := getattr(event, name))}
        attributes["hitlguard.arguments"] = self._json
        if event.response_ms is not None:
            attributes["hitlguard.response_ms"] = event.response_ms
        if event.arguments_before is not None:
            attributes["hitlguard.arguments_before"] = to_json(event.arguments_before)
        timestamp = round(event.time.timestamp() * 1e6) * 1000
        if self._span:
            self._span.add_event(name, attributes, timestamp)
        if self._logs:
            _logger.emit(
                timestamp=timestamp,
                context=self._context,
                severity_number=severity,
                severity_text=severity_text,
                body=short_line(event, self._json),
                attributes=attributes,
                event_name=name,
            )


def end(span: Span, attributes: dict[str, Any], error: str | None) -> None:
    if error:
        attributes["error.type"] = error
        span.set_status(StatusCode.ERROR)
    span.set_attributes(attributes)
    span.end()
