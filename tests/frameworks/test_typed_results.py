"""Denials and edits of tools whose result is not text, and docstrings with a reason in them."""

import asyncio

import pytest
from pydantic import BaseModel, SecretStr

from hitlguard import Decision
from hitlguard.integrations import describe_edit, report_edit
from hitlguard.testing import FakeConfirmer
from tests.frameworks.support import only

CALLS = [{"amount": 900}], [{"amount": 800}]


class Receipt(BaseModel):
    sent: int
    note: str = ""


def noted(receipt, changes):
    return receipt.model_copy(update={"note": describe_edit(changes)})


@pytest.fixture
def transfer(bank):
    answers = Decision.deny("over budget"), Decision.approve(arguments={"amount": 7})
    bank.guard.configure(confirmer=FakeConfirmer(*answers), editable=True)

    def transfer(amount: int) -> Receipt:
        """Send money.

        Args:
            amount: How much.
        """
        bank.send(amount)
        return Receipt(sent=amount)

    return transfer


def check(told, bank):
    denied, edited = told
    assert "over budget" in denied
    assert 'It ran with {"amount": 7}' in edited.replace("\\", "")
    assert bank.sent == [7]


def test_a_result_keeps_its_type_and_tells_of_the_edit(rig, bank, transfer):
    tool = bank.guarded(transfer, on_deny=rig.ON_DENY, on_edit=noted)

    check(asyncio.run(rig.run(tool, *CALLS)), bank)


@only("openai_agents")
def test_an_openai_tool_with_an_output_type_is_denied_in_that_type(rig, bank, transfer):
    tool = bank.guarded(transfer, on_deny=lambda no: Receipt(sent=0, note=str(no)), on_edit=noted)

    check(asyncio.run(rig.run(tool, *CALLS, output_type=Receipt)), bank)


@only("pydantic_ai")
def test_pydantic_ai_can_tell_of_an_edit_beside_the_result(rig, bank, transfer):
    from pydantic_ai import ToolReturn

    def beside(result, changes):
        return ToolReturn(result, content=describe_edit(changes))

    agent = rig.agent(bank.guarded(transfer, on_deny=rig.ON_DENY, on_edit=beside), *CALLS)
    *_, receipt, note = asyncio.run(agent.run("go")).all_messages()[-2].parts

    assert receipt.content == Receipt(sent=7)
    assert 'It ran with {"amount": 7}' in str(note.content)


@only("langchain")
def test_a_langchain_tool_with_an_artifact_is_denied_as_a_pair(rig, bank, transfer):
    @rig.as_tool(response_format="content_and_artifact")
    @bank.guard.requires_confirmation(
        on_deny=lambda denied: (str(denied), None),
        on_edit=lambda pair, changes: (report_edit(pair[0], changes), pair[1]),
    )
    def with_receipt(amount: int) -> tuple[str, Receipt]:
        """Send money."""
        return "sent", transfer(amount)

    check(asyncio.run(rig.run(with_receipt, *CALLS)), bank)


def test_report_edit_leaves_other_results_their_type(bank, transfer, caplog):
    tool = bank.guarded(transfer, on_deny="return", on_edit=report_edit)
    tool(900)

    assert tool(800) == Receipt(sent=7)
    assert "on_edit raised TypeError" in caplog.text


def test_the_model_is_not_told_a_secret_that_the_approver_typed():
    told = describe_edit({"password": "hunter2", "pin": SecretStr("4711"), "to": "acme"})

    assert told.endswith('{"password": "***", "pin": "***", "to": "acme"}.')


@only("pydantic_ai")
@pytest.mark.parametrize(
    "doc",
    [
        "Send money.\n\n:param amount: How much.\n",
        "Send money.\n\nParameters\n----------\namount : int\n    How much.\n",
        "Send money.\n\nArgs:\n    amount (int): How much.\n    why: Say why.\n",
    ],
)
def test_the_reason_is_documented_once_in_the_docstrings_own_style(rig, bank, transfer, doc):
    transfer.__doc__ = doc
    tool = bank.guarded(transfer, reason_parameter="why")

    description, parameters, _ = rig.schema(tool)

    assert description == "Send money."
    assert parameters["properties"]["amount"]["description"] == "How much."
    assert "why" in parameters["properties"]["why"]["description"].lower()
    assert tool.__doc__.lower().count("why") == 2


@only("smolagents")
def test_a_smolagents_tool_without_parameters_can_take_a_reason(rig, bank):
    def reboot() -> str:
        """Restart the server.

        Returns:
            What happened.
        """

    description, parameters, _ = rig.schema(bank.guarded(reboot, reason_parameter="why"))

    assert (description, list(parameters["properties"])) == ("Restart the server.", ["why"])


@only("smolagents")
def test_a_denial_stops_the_rest_of_a_code_agents_step(rig, bank):
    tool = bank.guarded(confirmer=FakeConfirmer(False, True))

    (told,) = rig.run_code(tool, "transfer(900)\ntransfer(5)")

    assert "a person rejected it" in told
    assert bank.sent == []
