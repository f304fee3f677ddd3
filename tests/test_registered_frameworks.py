"""A framework that hitlguard does not know, registered by a third party."""

import dataclasses
import subprocess
import sys
import uuid

import pytest

from hitlguard import Denied, Guard
from hitlguard.ext import Origin, register_context, register_pause
from hitlguard.testing import FakeConfirmer


@pytest.fixture
def package():
    """A new name for each test, because a registration lasts for the process."""
    return f"acme_{uuid.uuid4().hex}"


def class_in(package, name):
    made = dataclasses.make_dataclass(name, ["chat", "wiring"])
    made.__module__ = f"{package}.runs"
    return made


@pytest.fixture
def person():
    return FakeConfirmer(True, True)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(person, sent):
    @Guard(confirmer=person).requires_confirmation
    def send(run, amount, more=None):
        sent.append((run, amount))

    return send


def test_a_class_becomes_context_even_after_calls_have_shown_it(package, send, person, sent):
    run = class_in(package, "Run")("chat-1", "private")
    send(run, 5, [run])

    register_context(package, "Run", lambda run: Origin("call-1", run.chat, "ann"))
    send(run, 5, [run])

    before, after = person.requests
    assert "private" in str(before.arguments) and before.session_id is None
    assert "private" not in after.model_dump_json()
    assert (after.call_id, after.session_id, after.user) == ("call-1", "chat-1", "ann")
    assert sent[1][0] is run


@pytest.mark.parametrize("ended", ["Outer", "Inner"])
def test_a_yes_runs_nothing_once_any_of_a_calls_runs_has_ended(package, send, sent, ended):
    def read(run):
        return Origin(session_id=run.chat, has_ended=lambda: type(run).__name__ == ended)

    register_context(package, "Outer", read)
    register_context(package, "Inner", read)

    with pytest.raises(Denied, match="has ended"):
        send(class_in(package, "Outer")("chat-1", ""), 5, class_in(package, "Inner")(None, ""))

    assert sent == []


@pytest.mark.parametrize(
    ("read", "why"), [(lambda run: run.typo, "AttributeError"), (lambda run: None, "no Origin")]
)
def test_a_reader_that_fails_refuses_the_call(package, send, sent, read, why):
    register_context(package, "Run", read)

    with pytest.raises(Denied, match=why):
        send(class_in(package, "Run")("chat-1", ""), 5)

    assert sent == []


def test_a_registration_that_could_not_work_is_an_error_that_names_the_fix():
    with pytest.raises(ValueError, match="top-level package"):
        register_context("google.adk", "Context", lambda context: Origin())
    with pytest.raises(ValueError, match="top-level package"):
        register_pause("acme", KeyError)
    with pytest.raises(ValueError, match="not a framework's own class"):
        register_context("builtins", "dict", lambda context: Origin())
    with pytest.raises(TypeError, match="returns an Origin"):
        register_context("acme", "Run", Origin())


def test_the_built_in_contexts_are_known_when_every_import_is_lazy():
    program = """
from hitlguard import Guard

context = type("RunContextWrapper", (), {"__module__": "agents"})()
guard = Guard(confirmer=lambda request: print(request.arguments) or True)
guard.requires_confirmation(lambda context, table: None, name="drop")(context, "users")
"""
    command = [sys.executable, "-X", "lazy_imports=all", "-c", program]
    assert subprocess.check_output(command, text=True) == "{'table': 'users'}\n"
