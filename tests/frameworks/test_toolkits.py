"""What `protect` promises for a tool object, in each agent framework."""

import asyncio
import datetime as dt
import inspect
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from hitlguard import Decision, Guard, Policy, dry_run
from hitlguard.ext import DurableConfirmer, StoredRequest, Suspension
from hitlguard.integrations import report_edit
from hitlguard.testing import FakeConfirmer
from tests.frameworks.pausing import LangGraphRun, PydanticRun
from tests.frameworks.support import APP_SECRET, only
from tests.frameworks.test_late_answers import Latecomer, answer_late

FIVE = {"amount": 5}
NO = Decision.deny("over budget")
SEVEN = Decision.approve(arguments={"amount": 7})

with_context = only("adk", "langchain", "openai_agents", "pydantic_ai")
everywhere = only("adk", "langchain", "openai_agents", "pydantic_ai", "smolagents")


def protected(rig, bank, *answers, function=None, **options):
    person = FakeConfirmer(*answers)
    bank.guard.configure(confirmer=person)
    # The LangChain rig's own `tool` wants a docstring that lists the parameters.
    if inspect.isfunction(function) and hasattr(rig, "as_tool"):
        function = rig.as_tool(function)
    (tool,) = bank.guard.protect([rig.tool(function or bank.function())], **options)
    return tool, person.requests


def run(rig, tool, *calls):
    return asyncio.run(rig.run(tool, *([call] for call in calls)))


def definition(rig, tool):
    if hasattr(tool, "tool_def"):
        return tool.tool_def
    return tool._get_declaration() if hasattr(tool, "run_async") else rig.schema(tool)


@everywhere
def test_the_guarded_tool_looks_like_the_original_which_stays_unguarded(rig, bank):
    original = rig.tool(bank.function())
    (guarded,) = bank.guard.protect([original], confirmer=FakeConfirmer())

    assert isinstance(guarded, type(original)) and guarded.name == "transfer"
    assert definition(rig, guarded) == definition(rig, original)
    assert "sent 5" in run(rig, original, FIVE)[0]
    assert bank.events == []


@everywhere
def test_the_model_reads_a_denial_and_goes_on(rig, bank):
    tool, asked = protected(rig, bank, NO, True)
    denied, approved = run(rig, tool, {"amount": 900}, FIVE)

    assert "over budget" in denied and "sent 5" in approved
    assert (bank.sent, bank.outcomes) == ([5], ["rejected", "succeeded"])
    assert asked[0].description.startswith("Send money.")


@everywhere
def test_the_approver_sees_the_defaults(rig, bank):
    tool, asked = protected(rig, bank, True)
    run(rig, tool, FIVE)
    assert asked[0].arguments == {"amount": 5, "to": "acme"}


@everywhere
@pytest.mark.parametrize("options", [{}, {"on_edit": report_edit}])
def test_the_model_reads_an_edit(rig, bank, options):
    tool, _ = protected(rig, bank, SEVEN, editable=True, **options)
    (told,) = run(rig, tool, FIVE)
    assert bank.sent == [7]
    assert "sent 7" in told and told.count('It ran with {"amount": 7}') == 1


@with_context
def test_an_edit_is_told_beside_a_result_that_is_not_text(rig, bank):
    def transfer(amount: int) -> dict:
        """Send money."""
        return {"receipt": amount}

    tool, _ = protected(rig, bank, SEVEN, function=transfer, editable=True)
    if hasattr(tool, "tool_def"):
        told = str(rig.agent(tool, [FIVE]).run_sync("go").all_messages())
    else:
        (told,) = run(rig, tool, FIVE)
    assert "receipt" in told and "The approver changed the call" in told


@everywhere
def test_on_deny_and_on_edit_replace_the_frameworks_way(rig, bank):
    bank.guard.configure(on_deny=lambda denied: f"no: {denied.reason}")
    tool, _ = protected(
        rig, bank, NO, SEVEN, editable=True, on_edit=lambda result, changes: f"{result} instead"
    )
    denied, edited = run(rig, tool, {"amount": 900}, FIVE)
    assert "no: over budget" in denied
    assert "sent 7 instead" in edited and "approver" not in edited


@only("adk", "langchain", "pydantic_ai")
def test_on_deny_raise_ends_the_run(rig, bank):
    tool, _ = protected(rig, bank, NO, on_deny="raise")
    with pytest.raises(PermissionError, match="over budget"):
        run(rig, tool, FIVE)
    assert bank.sent == []


@with_context
def test_the_ids_are_found_though_the_function_takes_no_context(rig, bank):
    tool, asked = protected(rig, bank, True)
    run(rig, tool, FIVE)
    assert (asked[0].session_id, asked[0].call_id) == ("chat-1", "call-1")


@with_context
def test_injected_arguments_are_neither_shown_nor_taken_from_the_model(rig, bank):
    tool, asked = protected(rig, bank, True, function=rig.with_context(bank.send))
    forged = {} if hasattr(tool, "tool_def") else {"runtime": "x", "tool_context": "x"}
    forged.pop("runtime" if hasattr(tool, "run_async") else "tool_context", None)
    run(rig, tool, FIVE | forged)

    assert (bank.sent, asked[0].arguments) == ([5], FIVE)
    assert APP_SECRET not in repr(bank.events)


@with_context
def test_what_is_approved_is_what_runs_after_validation(rig, bank):
    serials = iter(range(100))

    class Order(BaseModel):
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]
        serial: int = Field(default_factory=lambda: next(serials))

    def transfer(order: Order, to: str) -> str:
        """Send money."""
        return bank.send(order.model_dump())

    tool, asked = protected(rig, bank, True, function=transfer)
    run(rig, tool, {"order": {"cents": "5"}, "to": "acme"})
    assert bank.sent == [asked[0].arguments["order"]] and bank.sent[0]["cents"] == 500


@only("langchain", "openai_agents", "pydantic_ai")
def test_an_edit_gets_the_tools_types_and_must_pass_its_validators(rig, bank):
    def weekday(day):
        if day.weekday() > 4:
            raise ValueError("the bank is closed")
        return day

    def transfer(
        day: Annotated[dt.date, AfterValidator(weekday)],
        amount: Annotated[int, AfterValidator(lambda amount: min(amount, 10))],
    ) -> str:
        """Send money."""
        return bank.send(day)

    edits = [{"day": "2030-01-02"}, {"day": "2030-01-05"}, {"amount": 50}]
    answers = [Decision.approve(arguments=edit) for edit in edits]
    tool, _ = protected(rig, bank, *answers, function=transfer, editable=True)
    _, *refused = run(rig, tool, *[{"day": "2030-01-01", "amount": 5}] * 3)

    assert bank.sent == [dt.date(2030, 1, 2)]
    assert all("edit could not be used" in told for told in refused)
    assert bank.outcomes == ["succeeded", "failed", "failed"]
    assert [event.error for event in bank.events if event.error] == ["InvalidEdit"] * 2


@only("openai_agents", "smolagents")
def test_a_failure_that_the_framework_turns_into_text_is_recorded(rig, bank):
    def transfer() -> str:
        """Send money."""
        raise KeyError

    run(rig, protected(rig, bank, True, function=transfer)[0], {})
    assert (bank.events[-1].type, bank.events[-1].error) == ("failed", "KeyError")


@everywhere
def test_a_tool_that_is_guarded_already_asks_once(rig, bank):
    tool, asked = protected(rig, bank, True, True)
    decorated = rig.tool(bank.guarded())
    for each in bank.guard.protect([tool, decorated]):
        run(rig, each, FIVE)
        with pytest.raises(ValueError, match=r"already guarded.*approvals"):
            bank.guard.protect([each], approvals=2)
    assert (len(asked), bank.sent) == (2, [5, 5])


@everywhere
def test_another_guard_asks_too(rig, bank):
    inner, _ = protected(rig, bank, NO)
    (outer,) = Guard(confirmer=(person := FakeConfirmer(True)), audit=[]).protect([inner])
    assert "over budget" in run(rig, outer, FIVE)[0]
    assert (len(person.requests), bank.sent) == (1, [])


@with_context
def test_a_sync_tool_does_not_run_on_a_late_yes(rig, bank):
    person = Latecomer()
    (tool,) = bank.guard.protect([rig.tool(bank.function())], confirmer=person)

    async def scenario():
        running = asyncio.create_task(rig.run(tool, [FIVE]))
        await person.is_asked()
        running.cancel()
        await asyncio.wait([running])
        await answer_late(person, bank)

    asyncio.run(scenario())
    assert (bank.sent, bank.types) == ([], ["requested", "cancelled"])


@everywhere
def test_the_policy_sets_the_tier_by_the_tools_name(rig, bank):
    bank.guard.configure(policy=Policy(tools={"transfer": {"tier": 1}}))
    tool, asked = protected(rig, bank)
    run(rig, tool, FIVE)
    assert (asked, bank.sent) == ([], [5])


@everywhere
def test_a_dry_run_refuses_the_call(rig, bank):
    tool, asked = protected(rig, bank, True)
    with dry_run():
        (told,) = run(rig, tool, FIVE)
    assert "dry run" in told and (asked, bank.sent) == ([], [])


@everywhere
def test_a_suspension_gives_its_result_and_runs_nothing(rig, bank):
    class Later(DurableConfirmer):
        async def find(self, call):
            return None

        async def hold(self, call, prompt):
            request, pause = prompt.request, Suspension(result="ask me tomorrow")
            expiry = request.created_at + dt.timedelta(days=1)
            return StoredRequest(request.id, request.created_at, expiry, suspension=pause)

        async def claim(self, call, stored):
            return False

        def finish(self, call, stored, outcome): ...

    (tool,) = bank.guard.protect([rig.tool(bank.function())], confirmer=Later())
    assert "ask me tomorrow" in run(rig, tool, FIVE)[0]
    assert bank.sent == []


@pytest.mark.parametrize(
    ("rig", "kind"), [("langchain", LangGraphRun), ("pydantic_ai", PydanticRun)], indirect=["rig"]
)
def test_a_pausing_confirmer_pauses_the_run(rig, bank, kind):
    (tool,) = bank.guard.protect([rig.tool(bank.function())], confirmer=kind.confirmer())
    paused = kind(tool, [FIVE, {"amount": 900}])
    assert bank.sent == []

    approved, denied = paused.answer(True, NO)
    assert (approved, bank.sent) == ("sent 5", [5]) and "over budget" in denied


@everywhere
def test_a_reason_parameter_is_refused_since_the_schema_stays(rig, bank):
    with pytest.raises(TypeError, match="reason_parameter"):
        protected(rig, bank, reason_parameter="why")
