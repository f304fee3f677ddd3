"""Uses an installed hitlguard that has no extras, as a new user would."""

import os
import pty
import subprocess
from importlib.resources import files

import hitlguard
from hitlguard.confirmers import HttpConfirmer
from hitlguard.notifiers import AppriseNotifier
from hitlguard.store import ApprovalQueue

assert "site-packages" in hitlguard.__file__
assert files("hitlguard").joinpath("py.typed").is_file()
assert ApprovalQueue("approvals.db").pending() == []

for extra, make in {
    "http": lambda: HttpConfirmer("http://127.0.0.1/"),
    "notify": lambda: AppriseNotifier("json://127.0.0.1/"),
}.items():
    try:
        make()
    except ModuleNotFoundError as error:
        assert f"pip install 'hitlguard[{extra}]'" in str(error)
    else:
        raise AssertionError(f"the {extra} extra is installed")

ours, theirs = pty.openpty()
demo = subprocess.Popen(["hitlguard", "demo"], stdin=theirs, stdout=theirs, stderr=theirs)
screen = b""
while b"[y/n]" not in screen:
    screen += os.read(ours, 4096)
os.write(ours, b"y\n")
while b"approved" not in screen:
    screen += os.read(ours, 4096)
assert demo.wait(60) == 0
print("installed and working:", hitlguard.__file__)
