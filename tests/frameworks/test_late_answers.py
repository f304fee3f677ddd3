"""An approval that comes after the framework gave up on the call runs nothing."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitlguard.integrations import in_thread
from tests.frameworks.support import PATIENCE, as_coroutine, only

FIVE = {"amount": 5}


class Latecomer:
    """Says yes, but only when told to."""

    def __init__(self):
        self.asked, self.may_answer = threading.Event(), threading.Event()

    def __call__(self, request):
        self.asked.set()
        return self.may_answer.wait(PATIENCE)

    async def is_asked(self):
        assert await asyncio.to_thread(self.asked.wait, PATIENCE)


@pytest.fixture
def person():
    person = Latecomer()
    yield person
    person.may_answer.set()


async def answer_late(person, bank):
    person.may_answer.set()
    assert await asyncio.to_thread(bank.ended.wait, PATIENCE)
    assert person.asked.is_set()


@only("adk", "langchain", "openai_agents", "pydantic_ai")
@pytest.mark.parametrize("make_async", [in_thread, as_coroutine])
def test_a_cancelled_run_does_not_run_its_tool(rig, bank, person, make_async):
    tool = bank.guarded(make_async(bank.function()), confirmer=person)

    async def scenario():
        run = asyncio.create_task(rig.run(tool, [FIVE]))
        await person.is_asked()
        run.cancel()
        await asyncio.wait([run])
        await answer_late(person, bank)

    asyncio.run(scenario())
    assert (bank.sent, bank.types) == ([], ["requested", "cancelled"])


@pytest.mark.parametrize(
    ("rig", "prepare"),
    [
        ("pydantic_ai", lambda function: function),
        ("fastmcp", lambda function: function),
        ("fastmcp", in_thread),
        ("openai_agents", in_thread),
    ],
    indirect=["rig"],
)
def test_a_tool_that_the_framework_timed_out_does_not_run(rig, bank, person, prepare):
    tool = bank.guarded(prepare(bank.function()), confirmer=person)

    async def scenario():
        await asyncio.gather(rig.run(tool, [FIVE], timeout=0.5), return_exceptions=True)
        await answer_late(person, bank)

    asyncio.run(scenario())
    assert (bank.sent, bank.types) == ([], ["requested", "cancelled"])


def test_a_worker_sees_a_cancellation_whichever_parts_of_anyio_are_loaded():
    pytest.importorskip("anyio")
    program = """
import asyncio, anyio, anyio.to_thread, hitlguard

async def main():
    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope:
        async def cancel():
            scope.cancel()
        def approve_after_cancelling(request):
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()
            return True
        tool = hitlguard.requires_confirmation(print, confirmer=approve_after_cancelling)
        await anyio.to_thread.run_sync(tool, "ran")

try:
    asyncio.run(main())
except asyncio.CancelledError:
    pass
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")
    assert "cancelled" in done.stderr


def test_a_sync_tool_that_blocks_the_loop_past_an_anyio_deadline_does_not_run(bank):
    anyio = pytest.importorskip("anyio")

    def approve_after_the_deadline(request):
        threading.Event().wait(0.02)
        return True

    tool = bank.guarded(confirmer=approve_after_the_deadline, on_deny="return")

    async def scenario():
        with anyio.move_on_after(0.01):
            tool(5)

    asyncio.run(scenario())
    assert (bank.sent, bank.outcomes) == ([], ["expired"])


@only("pydantic_ai")
def test_a_sync_tool_does_not_run_after_the_runs_deadline(rig, bank):
    from pydantic_ai.exceptions import RunTimedOut

    contexts = []

    def approve_after_the_deadline(request):
        threading.Event().wait(contexts[0].remaining_time() + 0.01)
        return True

    def note_the_context(ctx):
        contexts.append(ctx)
        return True

    options = {"rule": note_the_context, "confirmer": approve_after_the_deadline}
    agent = rig.agent(bank.guarded(rig.with_context(bank.send), **options), [FIVE])

    # A first run loads modules, which could use up the deadline before the tool is called.
    asyncio.run(rig.run(bank.function()))

    # In a pool of the application's own, anyio shows the thread nothing.
    with (
        ThreadPoolExecutor() as pool,
        agent.using_thread_executor(pool),
        pytest.raises(RunTimedOut),
    ):
        asyncio.run(agent.run("go", deps=rig.APP_SECRET, timeout=2))

    assert (bank.sent, bank.outcomes) == ([], ["expired"])


@only("adk")
def test_a_sync_tool_does_not_run_after_the_run_was_aborted(rig, bank):
    abort = asyncio.Event()

    def abort_then_approve(request):
        abort.set()
        return True

    # With no timeout, the confirmer is called on the loop's thread, where the event belongs.
    options = {"confirmer": abort_then_approve, "timeout": None, "on_deny": rig.ON_DENY}
    tool = bank.guarded(rig.with_context(bank.send), **options)

    asyncio.run(rig.run(tool, [FIVE], abort_signal=abort))

    assert (bank.sent, bank.outcomes) == ([], ["expired"])


def test_in_thread_runs_the_body_off_the_loop(bank):
    tool = bank.guarded(in_thread(lambda: threading.current_thread()), confirmer=lambda _: True)

    assert asyncio.run(tool()) is not threading.current_thread()


def test_in_thread_above_the_guard_is_an_error_that_shows_the_order(bank):
    with pytest.raises(TypeError, match=r"@requires_confirmation\n +@in_thread"):
        in_thread(bank.guarded())


def test_in_thread_takes_only_a_plain_function(bank):
    for function in (bank.function("async"), lambda: (yield)):
        with pytest.raises(TypeError, match="plain def"):
            in_thread(function)
