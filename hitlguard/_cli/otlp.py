"""Sets up OTLP export for the demo and the proxy. The library leaves that to the application."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec

from opentelemetry import metrics, trace

from .._core.audit.telemetry import logs
from .._core.base.errors import needs_extra

_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@contextmanager
def exporting(service: str = "hitlguard-demo") -> Iterator[None]:
    """Export spans, log events and metrics from the block, if the environment names a collector."""
    with ExitStack() as providers:
        if os.environ.get(_ENDPOINT):
            try:
                _install(providers, service)
            except ModuleNotFoundError as error:
                print(f"{_ENDPOINT} is set, but nothing is exported: {error}", file=sys.stderr)
            else:
                print(f"Exporting to the collector at {_ENDPOINT}, over HTTP.", flush=True)
        yield


def _install(providers: ExitStack, service: str) -> None:
    with needs_extra("otel"):
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        # These became public in 1.46, and their earlier names warn from then on.
        private = "" if find_spec("opentelemetry.sdk.logs") else "_"
        sdk_logs = import_module(f"opentelemetry.sdk.{private}logs")
        batching = import_module(f"opentelemetry.sdk.{private}logs.export")
        otlp_logs = import_module(f"opentelemetry.exporter.otlp.proto.http.{private}log_exporter")

    name = os.environ.get("OTEL_SERVICE_NAME") or service
    resource = Resource.create({"service.name": name})
    tracers = TracerProvider(resource=resource)
    tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    loggers = sdk_logs.LoggerProvider(resource=resource)
    loggers.add_log_record_processor(batching.BatchLogRecordProcessor(otlp_logs.OTLPLogExporter()))
    meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource)
    trace.set_tracer_provider(tracers)
    logs.set_logger_provider(loggers)
    metrics.set_meter_provider(meters)
    for provider in (tracers, loggers, meters):
        providers.callback(provider.shutdown)
