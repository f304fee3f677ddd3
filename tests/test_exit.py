import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PROGRAM = """
import asyncio, signal, sys, threading, hitlguard
from hitlguard.confirmers import EventConfirmer
from hitlguard.store import ApprovalQueue

signal.signal(signal.SIGINT, signal.default_int_handler)
kind, name, path = sys.argv[1:]
confirmer = {
    "callback": lambda request: threading.Event().wait(),
    "event": EventConfirmer(),
    "queue": ApprovalQueue(path),
}[name]
guard = hitlguard.Guard(confirmer=confirmer, audit=[lambda event: print(event.type, flush=True)])
if kind == "sync":
    guard.check("tool", {})
else:
    asyncio.run(guard.acheck("tool", {}))
print("ran")
"""


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("confirmer", ["callback", "event", "queue"])
def test_ctrl_c_during_a_wait_is_recorded_and_ends_the_process(kind, confirmer, tmp_path):
    command = [sys.executable, "-c", PROGRAM, kind, confirmer, str(tmp_path / "queue.db")]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as agent:
        assert agent.stdout.readline() == "requested\n"
        agent.send_signal(signal.SIGINT)
        output, errors = agent.communicate(timeout=30)
    assert output == "cancelled\n" and errors.endswith("KeyboardInterrupt\n")


def test_a_forked_child_has_its_own_ids_and_threads():
    program = """
import os, hitlguard
guard = hitlguard.Guard(confirmer=lambda request: print(request.id, flush=True) or True, timeout=20)
guard.check("tool", {})
child = os.fork()
if child:
    os.waitpid(child, 0)
guard.check("tool", {})
"""
    assert len(set(subprocess.check_output([sys.executable, "-c", program]).split())) == 3
