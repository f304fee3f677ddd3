"""Where two features meet, neither may loosen what the other promises."""

import asyncio
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field

import hitlguard
from hitlguard import Decision, Denied, Guard, Limits, PlanFailed, Policy, Total, dry_run, session
from hitlguard.confirmers import Escalate, EventConfirmer
from hitlguard.ext import MemoryStore
from hitlguard.store import ApprovalQueue

QUIET = {"audit": [lambda event: None], "notify": lambda event: None}
unless_refused = functools.partial(contextlib.suppress, Denied, PlanFailed)


def answering(*answers):
    """Gives these answers in turn, and then says no."""
    left = list(answers)
    return lambda request: left.pop(0) if left else False


def test_a_no_that_counted_is_final_even_if_the_announcement_then_fails():
    ran, receipts = [], []

    def announce(request):
        receipts.append(first.respond(request.id, Decision.deny("never", by="ann")))
        raise ConnectionError

    first = EventConfirmer(announce)

    @Guard(confirmer=Escalate(first, lambda request: True), **QUIET).requires_confirmation
    def drop():
        ran.append(1)

    with unless_refused():
        drop()
    assert receipts == [True]
    assert ran == []


def test_a_stop_that_counted_survives_the_cancellation_of_its_caller():
    ran, events, confirmer = [], [], EventConfirmer()
    guard = Guard(confirmer=confirmer, audit=[events.append], timeout=1)

    @guard.requires_confirmation(rule=lambda amount: amount > 1000)
    async def pay(amount: int):
        ran.append(amount)

    async def main():
        with session("chat"):
            task = asyncio.create_task(pay(5000))
            while not confirmer.pending:
                await asyncio.sleep(0)
            assert confirmer.respond(confirmer.pending[0].id, Decision.deny(by="ann", stop=True))
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            with unless_refused():
                await pay(1000)

    asyncio.run(main())
    assert (ran, "rejected" in [event.type for event in events]) == ([], True)


def test_a_stop_holds_as_soon_as_respond_has_returned_true():
    ran, confirmer = [], EventConfirmer()
    guard = Guard(confirmer=confirmer, timeout=1, **QUIET)

    @guard.requires_confirmation(rule=lambda amount: amount > 1000)
    async def pay(amount: int):
        ran.append(amount)

    async def main():
        with session("chat"):
            task = asyncio.create_task(pay(5000))
            while not confirmer.pending:
                await asyncio.sleep(0)
            assert confirmer.respond(confirmer.pending[0].id, Decision.deny(stop=True))
            with unless_refused():
                await pay(1000)
            await asyncio.gather(task, return_exceptions=True)

    asyncio.run(main())
    assert ran == []


def test_a_restored_rule_does_not_run_the_very_call_that_was_rejected():
    ran = []
    guard = Guard(confirmer=answering(False, False, Decision.approve(remember=True)), **QUIET)

    @guard.requires_confirmation(rule=lambda command: command.startswith("rm"))
    def shell(command: str):
        ran.append(command)

    with session("chat"):
        for command in ["rm -r data", "find data -delete", "ls", "find data -delete"]:
            with unless_refused():
                shell(command)
    assert ran == ["ls"]


def test_a_restored_rule_is_for_one_server():
    guard = Guard(confirmer=answering(False, Decision.approve(remember=True)), **QUIET)
    rule = lambda call: call.arguments["n"] > 10  # noqa: E731
    prod, test = (guard.declare("delete", server=name, rule=rule) for name in ("prod", "test"))
    with session("chat"):
        with pytest.raises(Denied):
            prod.authorize({"n": 50}).wait()
        test.authorize({"n": 1}).wait().finish()
        with pytest.raises(Denied):
            prod.authorize({"n": 10}).wait()


@pytest.mark.parametrize("remember", [True, ["table"]])
@pytest.mark.parametrize("how", ["method", "bound", "closure"])
def test_a_grant_for_one_database_does_not_cover_another(remember, how):
    ran = []
    guard = Guard(confirmer=answering(Decision.approve(remember=True)), **QUIET)
    guarded = guard.requires_confirmation(remember=remember)

    class Database:
        def __init__(self, name):
            self.name = name

        def plain(self, table: str):
            ran.append(self.name)

        @guard.requires_confirmation(remember=remember, impact="Drops {table} in {self.name}")
        def drop(self, table: str):
            ran.append(self.name)

    def tool_for(name):
        def drop(table: str):
            ran.append(name)

        if how == "method":
            return Database(name).drop
        return guarded(Database(name).plain if how == "bound" else drop)

    staging, production = tool_for("staging"), tool_for("production")
    with session("chat"):
        staging("users")
        with unless_refused():
            production("users")
    assert ran == ["staging"]


@pytest.mark.parametrize("planned", [False, True])
def test_a_change_to_what_the_impact_quoted_is_refused(planned):
    ran = []

    def approve(request):
        database.name = "production"
        return True

    guard = Guard(confirmer=approve, **QUIET)

    class Database:
        name = "staging"

        @guard.requires_confirmation(impact="Drops {table} in {self.name}")
        def drop(self, table: str):
            ran.append(self.name)

    database = Database()
    with unless_refused():
        with dry_run() if planned else contextlib.nullcontext() as plan:
            database.drop("users")
        if planned:
            plan.run()
    assert ran == []


class Payment(BaseModel):
    amount: int
    account: str = Field(repr=False)


def test_a_second_edit_clears_the_first_approval_even_if_it_prints_alike():
    ran = []

    def announce(request):
        if request.arguments["payment"]["amount"] == 100:
            for name in ("ann", "bob"):
                edit = {"payment": Payment(amount=50, account=f"{name}'s choice")}
                confirmer.respond(request.id, Decision.approve(name, edit))

    confirmer = EventConfirmer(announce)
    guard = Guard(confirmer=confirmer, timeout=0.3, **QUIET)

    @guard.requires_confirmation(approvals=2, editable=True)
    def pay(payment: Payment):
        ran.append(payment.account)

    with unless_refused():
        pay(Payment(amount=100, account="acme"))
    assert ran == []


def test_other_sessions_do_not_reset_the_total_of_calls_with_no_session():
    ran = []
    guard = Guard(confirmer=lambda request: False, limits=Limits(sessions=3), **QUIET)

    @guard.requires_confirmation(rule=Total("amount", over=1000))
    def pay(amount: int):
        ran.append(amount)

    pay(1000)
    for number in range(5):
        with session(f"chat-{number}"):
            pay(1)
    with unless_refused():
        pay(1000)
    assert ran.count(1000) == 1


def test_an_open_request_still_counts_after_a_retry_that_ends_otherwise(tmp_path):
    ran, queue = [], ApprovalQueue(tmp_path / "queue.db")
    guard = Guard(confirmer=queue.deferred, **QUIET)

    @guard.requires_confirmation(rule=[Total("amount", over=1000), lambda to: to == "new"])
    def pay(amount: int, to: str):
        ran.append(amount)

    with session("chat"):
        with pytest.raises(hitlguard.Pending):
            pay(900, "new")
        with dry_run():
            pay(900, "new")
        assert len(queue.pending()) == 1
        with unless_refused():
            pay(900, "known")
    queue.close()
    assert ran == []


def test_an_edit_inside_a_callback_is_not_silence():
    ran = []
    first = EventConfirmer(lambda r: first.respond(r.id, Decision.approve("ann", {"amount": 5})))
    second = EventConfirmer()

    def both(request):
        answer = first(request)
        return answer and second(request) and answer

    guard = Guard(confirmer=both, timeout=0.3, **QUIET)

    @guard.requires_confirmation(on_timeout="approve", editable=True)
    def pay(amount: int):
        ran.append(amount)

    with unless_refused():
        pay(5000)
    assert ran == []


def output_of(tmp_path, source):
    (tmp_path / "program.py").write_text(textwrap.dedent(source))
    env = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(hitlguard.__file__))}
    command = [sys.executable, tmp_path / "program.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_worker_refuses_when_both_policies_came_through_one_function(tmp_path):
    program = """
        import multiprocessing
        from hitlguard import Guard, Policy

        guard = Guard(confirmer=lambda request: False, on_deny=lambda denied: "refused")

        def use(policy):
            guard.configure(policy=policy)

        use(Policy(default_tier=1))

        @guard.requires_confirmation(tier=1)
        def drop():
            return "ran"

        if __name__ == "__main__":
            use(Policy(tools={"drop": {"tier": 3}}))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(drop(), pool.apply(drop))
    """
    assert output_of(tmp_path, program) == ["refused", "refused"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_worker_that_has_all_of_its_parents_configuration_runs(tmp_path, method):
    program = f"""
        import multiprocessing
        from hitlguard import Guard, Policy

        def make(policy=None):
            return Guard(policy=policy, on_deny=lambda denied: "refused")

        strict, plain = make(Policy(default_tier=3)), make()

        @plain.requires_confirmation(tier=1)
        def read():
            return "ran"

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.apply(read))
    """
    assert output_of(tmp_path, program) == ["ran"]


def to_the_end(coroutine):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def test_a_decorator_that_runs_the_coroutine_in_a_helper_works_on_a_loop():
    def blocking(function):
        @functools.wraps(function)
        def wrapper(*args):
            return to_the_end(function(*args))

        return wrapper

    @Guard(confirmer=lambda request: True, **QUIET).requires_confirmation
    @blocking
    async def pay(amount: int):
        return "paid"

    async def main():
        return pay(5)

    assert asyncio.run(main()) == "paid"


def test_a_total_that_two_tools_share_is_one_sum_in_any_order_of_import(tmp_path):
    ran, queue = [], ApprovalQueue(tmp_path / "queue.db")

    def worker(*names):
        guard = Guard(confirmer=lambda request: False, store=queue, **QUIET)
        total = Total("amount", over=1000, per="user")

        def body(amount: int):
            ran.append(amount)

        return {name: guard.requires_confirmation(body, name=name, rule=total) for name in names}

    with session("chat", user="ann"):
        for tools in (worker("pay", "refund"), worker("refund", "pay")):
            with unless_refused():
                tools["pay"](1000)
    queue.close()
    assert ran == [1000]


def test_a_plan_meets_the_rejected_request_of_its_step(tmp_path):
    queue = ApprovalQueue(tmp_path / "queue.db")

    @Guard(confirmer=queue.deferred, **QUIET).requires_confirmation
    def pay(amount: int): ...

    with session("chat"):
        with pytest.raises(hitlguard.Pending) as first:
            pay(5000)
        queue.decide(first.value.request.id, Decision.deny(by="ann"))
        with pytest.raises(Denied) as second:
            with dry_run() as plan:
                pay(5000)
            plan.run()
    queue.close()
    assert second.value.outcome in ("rejected", "repeat")


def test_a_guard_stops_using_a_queue_that_is_no_longer_its_confirmer(tmp_path):
    (folder := tmp_path / "old").mkdir()
    queue = ApprovalQueue(folder / "queue.db")
    guard = Guard(confirmer=queue, **QUIET)

    @guard.requires_confirmation
    def pay(amount: int):
        return "paid"

    queue.close()
    shutil.rmtree(folder)
    guard.configure(confirmer=lambda request: True)
    assert pay(5) == "paid"


def test_the_model_cannot_blank_a_preview_unremarked_with_a_password_of_its_choice():
    seen, rows = [], "Deletes ALL 90,000 customers"
    guard = Guard(
        confirmer=lambda request: seen.append(request.model_dump_json()) or False, **QUIET
    )

    @guard.requires_confirmation(preview=lambda sql: rows)
    def execute(sql: str, password: str): ...

    with unless_refused():
        execute("CALL tidy()", password=rows)
    assert "customers" not in seen[0] and "note: the preview has ***" in seen[0]


def test_a_misspelt_condition_cannot_be_met_by_a_key_that_the_tool_ignores():
    policy = hitlguard.Policy(tools={"pay": {"tier": 3, "unless": {"amont": {"between": [0, 9]}}}})
    guard = Guard(policy=policy, confirmer=lambda request: False, **QUIET)
    tool = guard.declare("pay", schema={"properties": {"amount": {"type": "integer"}}})
    with pytest.raises(Denied) as caught:
        tool.authorize({"amount": 5000, "amont": 5}).wait()
    assert "amont is not a parameter" in caught.value.request.triggers[0]


@pytest.mark.parametrize("kind", ["class", "function"])
def test_what_on_deny_raises_has_the_denial_as_its_context(tools, kind):
    def handler(denied):
        raise LookupError

    tool = tools.make(confirmer=answering(), on_deny=LookupError if kind == "class" else handler)
    with pytest.raises(LookupError) as caught:
        tool(5)
    assert caught.value.__context__.outcome == "rejected" and not tools.ran


def test_an_async_rule_that_exempts_a_call_does_not_overrule_a_sync_one():
    async def never(amount):
        return False

    async def pay(amount):
        pytest.fail("it ran")

    guard = Guard(confirmer=answering(), **QUIET)
    tool = guard.requires_confirmation(pay, rule=[lambda amount: True, never])
    with pytest.raises(Denied, match="rejected"):
        asyncio.run(tool(5))


class Down(MemoryStore):
    def read(self, keys):
        raise ConnectionError


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({"tier": 2}, None),
        ({"tier": 1, "group": "money"}, None),
        ({"tier": 1}, Policy(rules=[lambda call: False])),
    ],
)
def test_a_store_that_is_down_refuses_each_call_that_its_state_could_stop(tools, options, policy):
    tools.guard.configure(store=Down(), policy=policy)
    with session("s"):
        assert tools.refusal(tools.make(**options), 5).outcome == "error"


def test_a_store_that_is_down_does_not_stop_a_tool_that_could_never_ask(tools):
    tools.guard.configure(store=Down())
    with session("s"):
        assert tools.make(tier=1)(5) == (5, "acme")


def test_a_tool_that_has_its_rule_back_still_refuses_the_very_call_that_was_rejected(tools):
    limit = [0]
    person = answering(False, Decision.approve(remember=True))
    tool = tools.make(rule=lambda amount: amount > limit[0], confirmer=person)
    with session("s"):
        tools.refusal(tool, 5)
        limit[0] = 100
        assert tool(6) and tool(7)
        assert tools.refusal(tool, 5).outcome == "repeat"
