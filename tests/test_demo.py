"""`hitlguard demo`, run as a user runs it."""

import os
import re
import subprocess
import sys

import pytest

from tests.confirmers.console_support import Terminal

DEMO = [sys.executable, "-W", "error::DeprecationWarning", "-m", "hitlguard", "demo"]
BEFORE = [("succeeded", "read_file"), ("allowed", "write_note"), ("succeeded", "write_note")]


def play(*answers, command=DEMO, **variables):
    """Answer the demo's prompts in turn. Returns its exit status, stdout and the first prompt."""
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    with Terminal() as terminal:
        demo = subprocess.Popen(
            command,
            stdin=terminal.device,
            stdout=subprocess.PIPE,
            stderr=terminal.device,
            env={**environment, "PYTHONUTF8": "1", **variables},
            encoding="utf-8",
        )
        try:
            screens = []
            for answer in answers:
                screens.append(terminal.read_until())
                terminal.type(f"{answer}\n")
            output, _ = demo.communicate(timeout=100)
        finally:
            demo.kill()
    return demo.returncode, output, screens[0]


def trail(output):
    return re.findall(r"\d\d:\d\d:\d\d +(\w+) +(\w+)", output.partition("Audit trail")[2])


def test_a_yes_deletes_the_files_and_the_trail_shows_each_event(tmp_path):
    status, output, prompt = play("y", TMPDIR=str(tmp_path))
    assert status == 0
    assert "Deletes 3 file(s)" in prompt
    assert "Left in the folder: plan.txt, todo.txt\n" in output
    ends = [(type, "delete_files") for type in ("requested", "approved", "succeeded")]
    assert trail(output) == BEFORE + ends
    assert list(tmp_path.iterdir()) == []


def test_a_no_keeps_the_files_and_tells_the_agent_why():
    status, output, _ = play("n I need them")
    assert status == 0
    assert "Reason: I need them." in output
    assert "Left in the folder: february.log, january.log, march.log" in output
    assert trail(output) == [*BEFORE, ("requested", "delete_files"), ("rejected", "delete_files")]


@pytest.mark.parametrize(("pattern", "count"), [("jan*", 1), ("../*", 0)])
def test_an_edit_changes_what_is_deleted_and_cannot_leave_the_folder(tmp_path, pattern, count):
    (outside := tmp_path / "mine.log").touch()
    _, output, _ = play(f"e\n{pattern}", "y", TMPDIR=str(tmp_path))
    assert f"deleted {count} file(s)" in output
    assert outside.exists()


def test_with_no_terminal_it_shows_the_refusal_and_fails():
    done = subprocess.run(DEMO, input="y\n", capture_output=True, text=True)
    assert done.returncode == 1
    assert "run it in a terminal" in done.stdout
    assert trail(done.stdout)[-1] == ("refused", "delete_files")


def test_it_needs_no_extra_and_names_the_one_that_export_needs():
    program = """
import sys
sys.modules.update(dict.fromkeys(["opentelemetry.sdk", "opentelemetry.exporter", "httpx2"]))
from hitlguard._cli import main
sys.exit(main(["demo"]))
"""
    command = [sys.executable, "-c", program]
    status, _, screen = play("y", command=command, OTEL_EXPORTER_OTLP_ENDPOINT="unused")
    assert status == 0
    assert "pip install 'hitlguard[otel]'" in screen
