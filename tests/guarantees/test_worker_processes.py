import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

POOL = """
import multiprocessing, sys
from hitlguard import Guard, Policy, configure, requires_confirmation

# A condition is an object, yet the worker must recognise this as its parent's earlier policy.
own = Guard(policy=Policy(tools={"pay": {"tier": 3, "unless": {"amount": {"between": [0, 9]}}}}))

def drop():
    return "ran"

by_default = requires_confirmation(drop, tier=1, on_deny="return")
by_own = own.requires_confirmation(drop, tier=1, on_deny="return")

def strict():
    for setter in (configure, own.configure):
        setter(policy=Policy(tools={"drop": {"hitl": True}}), confirmer=lambda request: False)

def lenient():
    for setter in (configure, own.configure):
        setter(policy=Policy())

def both(_):
    return by_default(), by_own()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    for initializer in ("before", None, strict, lenient):
        with context.Pool(1, None if initializer == "before" else initializer) as pool:
            print(*pool.map(both, [0])[0], sep="\\n")
        strict()
"""


def run(tmp_path, program, *arguments):
    (script := tmp_path / "program.py").write_text(program)
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=100).stdout


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_a_worker_without_its_parents_policy_refuses_and_names_the_fix(tmp_path, method):
    lines = run(tmp_path, POOL, method).splitlines()
    assert lines[:2] == lines[6:] == ["ran", "ran"]
    expected = (
        "a person rejected it" if method == "fork" else "call configure(policy=...) on import"
    )
    assert all(expected in line for line in lines[2:4])
    assert all("a person rejected it" in line for line in lines[4:6])


FORKS = """
import os, signal, sys, threading, time
from hitlguard import Guard, Total, session

guard = Guard(audit=[len], notify=len, confirmer=lambda request: True)
pay = guard.requires_confirmation(lambda amount: 0, rule=Total("amount", over=10**9))
ask = guard.requires_confirmation(lambda: 0, timeout=None)

def calls():
    with session(os.urandom(4).hex()):
        return pay(1) or ask()

def busy():
    while True:
        calls()

def status_of(job):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(job())
    return os.waitpid(child, 0)[1]

def during_the_first_call(delay):
    threading.Thread(target=busy, daemon=True).start()
    time.sleep(delay)
    return bool(status_of(calls))

sys.setswitchinterval(1e-5)
for step in range(100):
    print(status_of(lambda: during_the_first_call(step * 2e-5)))
threading.Thread(target=busy, daemon=True).start()
for _ in range(60):
    print(status_of(calls))
"""


def test_a_child_forked_during_other_threads_calls_can_make_its_own(tmp_path):
    assert run(tmp_path, FORKS).split() == ["0"] * 160
