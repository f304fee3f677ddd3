"""Ten times the input should cost about ten times the time and memory."""

import gc
import itertools
import json
import os
import tempfile
import time
import tracemalloc
from pathlib import Path

from pydantic import BaseModel

from hitlguard import Diff, Guard, Policy, dry_run, session

from .calls import listener
from .rows import rows


class Node(BaseModel):
    name: str
    children: list[Node]


def guard(**options):
    return Guard(confirmer=lambda request: True, audit=[listener()], timeout=None, **options)


def chains(count):
    def chain():
        node = Node(name="leaf", children=[])
        for _ in range(40):
            node = Node(name="branch", children=[node])
        return node

    return [chain() for _ in range(count)]


def call_with(value, **options):
    tool = guard().requires_confirmation(lambda data: 1, **options)
    return lambda: tool(value)


def check_with(value):
    return lambda: len(guard().check("load", {"data": value}))


def decorate(count):
    functions = [eval(f"lambda amount, to_{n}='x': 1") for n in range(count)]
    named = {f"tool_{n}": function for n, function in enumerate(functions)}
    return lambda: len(guard().protect(named, rule=lambda amount: amount > 5))


def plan(count):
    tool = guard().requires_confirmation(lambda amount, to: 1, impact="Sends {amount} to {to}")

    def work():
        with dry_run() as steps:
            for n in range(count):
                tool(n, "acme")
        return str(steps) and sum(steps.run()) == count

    return work


def sessions(count):
    tool = guard().requires_confirmation(lambda amount: 1, rule=lambda amount: amount > 5)

    ids = itertools.count()  # New in each round, or the smaller run would find its sessions again.

    def work():
        for _ in range(count):
            with session(str(next(ids))):
                ran = tool(1)
        return ran

    return work


def policy_file(count, suffix):
    text = json.dumps({"tools": {f"tool_{n}": {"hitl": True} for n in range(count)}}, indent=1)

    def work():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"policy{suffix}")
            path.write_text(text)
            return len(Policy.load(path).names()) == count

    return work


def diff(lines, old, new):
    """`old` and `new` give each line from its number."""
    before, after = ("".join(f"{side(n)}\n" for n in range(lines)) for side in (old, new))
    return call_with("notes.txt", preview=lambda data: Diff(before, after, data))


def distinct(lines):
    return diff(lines, lambda n: f"line {n}", lambda n: f"line {n if n % 50 else -n}")


def repetitive(lines):
    return diff(lines, lambda n: n % 3, lambda n: n % 3 if n % 50 else "changed")


def different(lines):
    return diff(lines, lambda n: f"old {n}", lambda n: f"new {n}")


def condition(unless, value):
    policy = Policy(tools={"load": {"tier": 3, "unless": {"data": unless}}})
    tool = guard(policy=policy).protect({"load": lambda data: 1})["load"]
    return lambda: tool(value)


JOBS = [
    ("10 MB string, approved", 10_000_000, lambda n: call_with("x" * n)),
    ("100,000 rows, approved", 100_000, lambda n: call_with(rows(n))),
    ("100,000 rows, rule false", 100_000, lambda n: call_with(rows(n), rule=lambda data: False)),
    ("100,000 rows, check()", 100_000, lambda n: check_with(rows(n))),
    ("1,000 models, 40 deep", 1000, lambda n: call_with(chains(n))),
    ("10,000 functions protected", 10_000, decorate),
    ("5,000-step plan", 5000, plan),
    ("100,000 sessions", 100_000, sessions),
    ("10,000-entry JSON policy", 10_000, lambda n: policy_file(n, ".json")),
    ("10,000-entry YAML policy", 10_000, lambda n: policy_file(n, ".yaml")),
    ("Diff of 50,000 distinct lines", 50_000, distinct),
    ("Diff of 50,000 repetitive lines", 50_000, repetitive),
    ("Diff of 50,000 wholly different lines", 50_000, different),
    ("unless matches, 1 MB", 10**6, lambda n: condition({"matches": "(a+)+b"}, "a" * n)),
    ("unless one_of, 1 MB", 10**6, lambda n: condition({"one_of": ["a", "b"]}, "a" * n)),
    (
        "unless inside, 4,000 characters",
        4000,
        lambda n: condition({"inside": "."}, os.getcwd() + f"/{'a' * 49}" * (n // 50)),
    ),
    (
        "unless commands, 9,000 characters",
        9000,
        lambda n: condition({"commands": ["ls *"]}, "ls" + " 'a'" * (n // 4)),
    ),
]


def cost(work, rounds):
    """Best milliseconds of processor time, and peak MiB."""
    times = []
    for _ in range(rounds):
        gc.collect()
        start = time.process_time()
        assert work()
        times.append(time.process_time() - start)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(times) * 1000, peak / 2**20


def run(report):
    for path, size, make in JOBS:
        size, rounds = (size // 100, 1) if report.quick else (size, 2)
        small, large = cost(make(size // 10), rounds), cost(make(size), rounds)
        for mine, tenth, unit in zip(large, small, ["ms", "MiB"], strict=True):
            report.ratio(path, mine, tenth, "a tenth of it", unit, at_most=13)
