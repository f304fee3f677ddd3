"""OTLP export into a real collector on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest

from tests.proxy.client import Client, text_of
from tests.test_demo import play

ROTEL = shutil.which("rotel-agent")
pytestmark = pytest.mark.skipif(not ROTEL, reason="needs the rotel-agent collector on the PATH")

HOSTILE = r"""
import asyncio
from contextlib import suppress
from hitlguard import Decision, Denied, Guard, session
from hitlguard._cli.otlp import exporting

BAD = "\ud800\x00\x1b[2J"
VALUES = [BAD, 2**63, -(10**5000), float("nan"), b"\xff", {BAD: [2**64]}, "x" * 10_000_000]

def tool(value, password: str):
    if value is None:
        raise ValueError(f"s3cret in an exception {BAD}")
    return value

async def atool(value, password: str):
    return tool(value, password)

def answer(request):
    return Decision(request.arguments["value"] != "no", by=BAD, reason=BAD)

guard = Guard(confirmer=answer, notify=lambda event: None)
options = dict(impact=lambda: BAD, summary=lambda result: BAD, reason_parameter="why", server=BAD)
sync = guard.requires_confirmation(tool, name=f"sync{BAD}", **options)
later = guard.requires_confirmation(atool, name=f"async{BAD}", **options)

with exporting():
    for kind, call in enumerate([sync, lambda *args, **kw: asyncio.run(later(*args, **kw))]):
        with session(f"{kind}{BAD}", user=BAD):
            for value in [*VALUES, None, "no"]:
                with suppress(ValueError, Denied):
                    call(value, "s3cret-password", why=BAD)
"""


class Collector:
    """rotel, printing all that it receives."""

    def __init__(self):
        with (
            socket.create_server(("127.0.0.1", 0)) as http,
            socket.create_server(("127.0.0.1", 0)) as grpc,
        ):
            self._address, other = http.getsockname(), grpc.getsockname()
        self.endpoint = f"http://127.0.0.1:{self._address[1]}"
        options = (
            f"start --otlp-http-endpoint 127.0.0.1:{self._address[1]} "
            f"--otlp-grpc-endpoint 127.0.0.1:{other[1]} --exporter blackhole "
            "--debug-log traces --debug-log logs --debug-log metrics --debug-log-verbosity detailed"
        )
        self._process = subprocess.Popen(
            [ROTEL, *options.split()],
            env={},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self._lines, self._grew = [], threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            with self._grew:
                self._lines.append(line)
                self._grew.notify()

    def wait_until_listening(self):
        while True:
            assert self._process.poll() is None, "".join(self._lines)
            with socket.socket() as probe:
                if probe.connect_ex(self._address) == 0:
                    return
            time.sleep(0.02)

    def received(self):
        """Wait for all three signals, stop, and return what arrived."""
        signals = ("ResourceSpans", "ResourceLog", "ResourceMetrics")
        with self._grew:
            arrived = self._grew.wait_for(
                lambda: all(s in "".join(self._lines) for s in signals), 60
            )
        self.stop()
        assert arrived, "".join(self._lines)
        return "".join(self._lines)

    def stop(self):
        self._process.terminate()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()


@pytest.fixture
def collector():
    collector = Collector()
    try:
        collector.wait_until_listening()
        yield collector
    finally:
        collector.stop()


def variables(collector):
    # Everything leaves at exit, in one batch for each signal.
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.endpoint,
        "OTEL_BSP_SCHEDULE_DELAY": "100000",
        "OTEL_BLRP_SCHEDULE_DELAY": "100000",
        "no_proxy": "127.0.0.1",
    }


def log_events(text):
    return re.findall(r"^EventName: hitlguard\.(\w+)", text, re.MULTILINE)


def span_events(text):
    return re.findall(r"SpanEvent #\d+\n +-> Name: hitlguard\.(\w+)", text)


def spans(text):
    pattern = r"Parent ID +: (\w*)\n +ID +: (\w+)\n +Name +: (.*)"
    return [{"parent": a, "id": b, "name": c} for a, b, c in re.findall(pattern, text)]


@pytest.mark.slow
def test_the_demos_decision_arrives_as_spans_log_events_and_metrics(collector):
    assert play("n keep them", **variables(collector))[0] == 0
    text = collector.received()
    events = ["succeeded", "allowed", "succeeded", "requested", "rejected"]
    assert log_events(text) == span_events(text) == events
    named = {span["name"]: span for span in spans(text)}
    assert {"guard read_file", "guard write_note"} < named.keys()
    assert named["confirm delete_files"]["parent"] == named["guard delete_files"]["id"]
    assert "hitlguard.reason: Str(keep them)" in text
    assert "STATUS_CODE_ERROR" not in text
    for metric in ("calls", "pending", "response.duration"):
        assert f"Name: hitlguard.{metric}\n" in text


@pytest.mark.slow
def test_no_argument_name_or_exception_text_costs_a_batch_or_leaks_a_secret(collector):
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    command = [sys.executable, "-W", "error::DeprecationWarning", "-c", HOSTILE]
    done = subprocess.run(
        command, env={**environment, **variables(collector)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    text = collector.received()
    ran = ["requested", "approved", "succeeded"]
    events = [*ran * 7, "requested", "approved", "failed", "requested", "rejected"] * 2
    assert log_events(text) == span_events(text) == events
    assert len(spans(text)) == 2 * 9 * 2
    assert "Name: hitlguard.calls\n" in text
    assert "error.type: Str(ValueError)" in text
    assert "s3cret" not in text


@pytest.mark.slow
def test_the_mcp_proxy_exports_its_calls_and_keeps_stdout_for_the_protocol(collector, tmp_path):
    with Client(tmp_path, env=os.environ | variables(collector)) as client:
        assert text_of(client.call("read", {"path": "ledger.txt"})) == "ran read"
        client.process.stdin.close()
        assert client.process.stdout.read() == b""

    received = collector.received()
    assert "hitlguard-mcp" in received and "ledger.txt" in received
