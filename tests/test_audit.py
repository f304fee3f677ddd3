"""The trail as the OpenTelemetry SDK receives it. A provider cannot be unset, so each test runs
its program in a process of its own."""

import json
import logging
import subprocess
import sys

import pytest

from hitlguard import Guard
from hitlguard.testing import FakeConfirmer

PROLOGUE = """
import asyncio, importlib, importlib.util, json, logging, warnings
warnings.simplefilter("error")
import hitlguard
from hitlguard import Decision, Guard, session
from hitlguard.testing import TIMEOUT, FakeConfirmer
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

name = "logs" if importlib.util.find_spec("opentelemetry.logs") else "_logs"
api, sdk, export = (importlib.import_module(f"opentelemetry.{each}")
                    for each in (name, f"sdk.{name}", f"sdk.{name}.export"))
spans, logs = InMemorySpanExporter(), export.InMemoryLogRecordExporter()
reader = InMemoryMetricReader()
tracers, loggers = TracerProvider(sampling.SAMPLER), sdk.LoggerProvider()
tracers.add_span_processor(SimpleSpanProcessor(spans))
loggers.add_log_record_processor(export.SimpleLogRecordProcessor(logs))
trace.set_tracer_provider(tracers)
api.set_logger_provider(loggers)
metrics.set_meter_provider(MeterProvider([reader]))
guard, seen = Guard(on_deny="return"), []
"""
EPILOGUE = """
names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
print(json.dumps({
    "seen": seen,
    "spans": [{"name": s.name, "parent": s.parent and names[s.parent.span_id],
               "status": [s.status.status_code.name, s.status.description],
               "events": [e.name for e in s.events], **s.attributes}
              for s in spans.get_finished_spans()],
    "logs": [{"name": r.event_name, "span": names.get(r.span_id), "time": r.timestamp,
              "body": r.body, **r.attributes}
             for r in (each.log_record for each in logs.get_finished_logs())],
    "metrics": {m.name: [[dict(p.attributes), getattr(p, "value", None) or getattr(p, "count", 0)]
                         for p in m.data.data_points]
                for m in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics},
}))
"""


def exported(program, sampler="ALWAYS_ON"):
    pytest.importorskip("opentelemetry.sdk", reason="needs the otel extra")
    source = PROLOGUE.replace("SAMPLER", sampler) + program + EPILOGUE
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize(("prefix", "run"), [("", ""), ("async ", "asyncio.run")])
def test_an_approved_call_leaves_spans_events_logs_and_metrics(prefix, run):
    trail = exported(f"""
def confirmer(request):
    seen.append([trace.get_current_span().name, len(logs.get_finished_logs())])
    return Decision.approve(by="ana", arguments={{"amount": 7}})

@guard.requires_confirmation(confirmer=confirmer, editable=True, server="bank")
{prefix}def pay(amount: int):
    seen.append([trace.get_current_span().name, len(logs.get_finished_logs())])

with session("chat", user="uma"):
    {run}(pay(2**70))
""")
    assert trail["seen"] == [["confirm pay", 1], ["guard pay", 2]]
    confirm, guard = trail["spans"]
    names = ["hitlguard.requested", "hitlguard.approved", "hitlguard.succeeded"]
    assert (confirm["parent"], guard["events"]) == ("guard pay", names)
    assert [(log["name"], log["span"]) for log in trail["logs"]] == [
        (n, "guard pay") for n in names
    ]
    approved = trail["logs"][1]
    for record in (guard, approved):
        ids = [record[key] for key in ("gen_ai.tool.name", "gen_ai.conversation.id", "user.id")]
        assert ids == ["pay", "chat", "uma"] and record["hitlguard.server"] == "bank"
    assert approved["time"] > 1e18 and approved["hitlguard.by"] == "ana"
    assert json.loads(approved["hitlguard.arguments_before"]) == {"amount": 2**70}
    assert json.loads(approved["hitlguard.arguments"]) == {"amount": 7}
    ((labels, count),) = trail["metrics"]["hitlguard.calls"]
    assert (labels["hitlguard.tier"], labels["hitlguard.outcome"], count) == (3, "succeeded", 1)
    assert trail["metrics"]["hitlguard.pending"][0][1] == 0
    assert trail["metrics"]["hitlguard.response.duration"][0][1] == 1


def test_a_no_is_not_an_error_but_a_broken_tool_or_confirmer_is():
    trail = exported("""
@guard.requires_confirmation(confirmer=FakeConfirmer(False, TIMEOUT, OSError("s3cr3t"), True))
def pay():
    raise KeyError("s3cr3t \\ud800")

for _ in range(4):
    try:
        pay()
    except KeyError:
        pass
""")
    guards = [span for span in trail["spans"] if span["name"] == "guard pay"]
    assert [(s["hitlguard.outcome"], s["status"], s.get("error.type")) for s in guards] == [
        ("rejected", ["UNSET", None], None),
        ("timeout", ["UNSET", None], None),
        ("error", ["ERROR", None], "approval_failed"),
        ("failed", ["ERROR", None], "KeyError"),
    ]
    assert "s3cr3t" not in json.dumps(trail)


def test_log_events_survive_sampling():
    trail = exported('guard.check("read", {}, tier=1, call_id="c1")', sampler="ALWAYS_OFF")
    assert trail["spans"] == [] and trail["logs"][0]["gen_ai.tool.call.id"] == "c1"


def test_a_generators_span_is_current_in_its_body_and_not_in_its_consumer():
    trail = exported("""
@guard.requires_confirmation(tier=1)
def rows():
    yield trace.get_current_span().is_recording()

for inside in rows():
    seen += [inside, trace.get_current_span().is_recording()]
""")
    assert trail["seen"] == [True, False] and len(trail["spans"]) == 1


def test_with_nothing_configured_each_event_is_one_safe_line(caplog):
    caplog.set_level(logging.INFO)
    guard = Guard(confirmer=FakeConfirmer(True))
    guard.check("read", {}, tier=1)
    guard.check("send\x1b", {str(n): "a\nb\u202e" * 40 for n in range(9)})
    levels = [(record.name, record.levelname) for record in caplog.records]
    assert levels == [("hitlguard.audit", level) for level in ("INFO", "WARNING", "WARNING")]
    assert all(message.isprintable() for message in caplog.messages)


def test_with_a_listener_the_log_stays_quiet(tools, caplog):
    caplog.set_level(logging.INFO, "hitlguard.audit")
    tools.make(confirmer=FakeConfirmer(True))(5)
    assert caplog.messages == [] and len({event.request_id for event in tools.events}) == 1


@pytest.mark.parametrize("tier", [1, 2, 3])
def test_a_listener_or_a_summary_that_raises_never_hides_a_result(tools, caplog, tier):
    def listener(event):
        if event.type in ("allowed", "succeeded"):
            raise OSError

    tools.guard.configure(audit=[listener, tools.events.append], confirmer=FakeConfirmer(True))
    assert tools.make(tier=tier, summary=lambda result: 1 / 0)(5) == (5, "acme")
    assert "ZeroDivisionError" in tools.events[-1].summary
    assert "hitlguard succeeded" in caplog.text


def test_a_listener_that_only_returns_a_coroutine_has_recorded_nothing(tools):
    async def store(event): ...

    tools.guard.configure(audit=[lambda event: store(event)], confirmer=lambda request: True)
    assert "could not be written" in tools.refusal(tools.make(), 5).reason
