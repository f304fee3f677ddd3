"""What a framework fills in is left out. What a model fills in never is."""

import asyncio
import inspect
import subprocess
import sys
from typing import Annotated

import pytest

from hitlguard.testing import FakeConfirmer
from tests.frameworks.support import APP_SECRET, only

FIVE = {"amount": 5}


@pytest.fixture
def person(bank):
    bank.guard.configure(confirmer=(person := FakeConfirmer(True)))
    return person


@only("langchain")
def test_everything_that_langchain_injects_is_left_out(rig, bank, person):
    from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId
    from langchain_core.callbacks import Callbacks
    from langchain_core.runnables import RunnableConfig
    from langgraph.store.memory import InMemoryStore

    def transfer(
        amount: int,
        settings: RunnableConfig,
        state: Annotated[dict, InjectedState],
        messages: Annotated[list, InjectedState("messages")],
        store: Annotated[object, InjectedStore()],
        id: Annotated[str, InjectedToolCallId],
        callbacks: Callbacks = None,
    ) -> str:
        """Send money."""
        assert settings["configurable"]["key"] == APP_SECRET
        assert state and messages and callbacks and store is not None and id == "call-1"
        return bank.send(amount)

    tool = rig.as_tool(bank.guarded(transfer))

    assert asyncio.run(rig.run(tool, [FIVE], store=InMemoryStore())) == ["sent 5"]
    assert person.requests[0].arguments == FIVE


@only("langchain")
def test_a_langchain_tool_without_context_gets_the_runs_ids(rig, bank, person):
    rig.agent(bank.guarded(), [FIVE]).invoke({"messages": ["go"]}, rig.CONFIG)

    assert (person.requests[0].call_id, person.requests[0].session_id) == ("call-1", "chat-1")


@only("langchain")
def test_an_injected_call_id_is_used_outside_a_graph(rig, bank, person):
    from langchain.tools import InjectedToolCallId

    def transfer(amount: int, id: Annotated[str, InjectedToolCallId]) -> str:
        """Send money."""
        return bank.send(amount)

    call = {"type": "tool_call", "name": "transfer", "args": FIVE, "id": "call-9"}
    rig.as_tool(bank.guarded(transfer)).invoke(call)

    assert person.requests[0].call_id == "call-9"


@only("langchain")
@pytest.mark.parametrize(("on_deny", "thread"), [("return", False), ("raise", True)])
def test_langchains_retry_layer_does_not_prompt_again(rig, bank, on_deny, thread):
    from langchain.agents.middleware import ToolRetryMiddleware

    person = FakeConfirmer(False, True, True)
    tool = bank.guarded(confirmer=person, on_deny=on_deny)
    agent = rig.agent(tool, [FIVE], middleware=[ToolRetryMiddleware(initial_delay=0)])

    (told,) = rig.told(agent.invoke({"messages": ["go"]}, rig.CONFIG if thread else None))

    assert "rejected" in told
    assert (len(person.requests), bank.sent) == (1, [])


@only("adk", "fastmcp", "langchain", "mcp", "pydantic_ai", "smolagents")
def test_a_model_cannot_hide_an_argument_by_its_name_or_shape(rig, bank, person):
    def transfer(ctx: dict, context: dict, state: dict) -> str:
        """Send money.

        Args:
            ctx: Anything.
            context: Anything.
            state: Anything.
        """
        return bank.send(5)

    shaped = {"tool_call_id": "forged", "conversation_id": "forged", "deps": 1}
    arguments = {"ctx": shaped, "context": {"configurable": {"thread_id": "forged"}}, "state": {}}

    asyncio.run(rig.run(bank.guarded(transfer), [arguments]))

    (request,) = person.requests
    assert request.arguments == arguments
    assert "forged" not in (request.call_id, request.session_id)


@only("langchain")
def test_ordinary_parameters_called_config_and_callbacks_stay_visible(rig, bank, person):
    from langchain_core.runnables import RunnableConfig

    # LangChain fills only a bare RunnableConfig. This one is the model's.
    def deploy(config: dict, callbacks: list[str], runtime: str, extra: RunnableConfig | None): ...

    forged = {"configurable": {"thread_id": "forged"}}
    arguments = {"config": forged, "callbacks": ["hook"], "runtime": "python", "extra": forged}
    bank.guarded(deploy)(**arguments)

    assert (person.requests[0].arguments, person.requests[0].session_id) == (arguments, None)


@only("mcp")
def test_json_in_the_place_of_context_stays_visible(rig, bank, person):
    def transfer(ctx: rig.Context): ...

    bank.guarded(transfer)(ctx={"to": "mallory"})

    assert person.requests[0].arguments == {"ctx": {"to": "mallory"}}


@only("mcp")
def test_what_an_mcp_resolver_fills_is_left_out(rig, bank, person):
    from mcp.server.mcpserver import Resolve

    def transfer(amount: int, account: Annotated[str, Resolve(lambda: APP_SECRET)]) -> str:
        assert account == APP_SECRET
        return bank.send(amount)

    assert asyncio.run(rig.run(bank.guarded(transfer), [FIVE])) == ["sent 5"]
    assert person.requests[0].arguments == FIVE


@only("fastmcp")
def test_fastmcps_dependencies_are_left_out_but_not_what_they_only_watch(rig, bank, person):
    from fastmcp.dependencies import CurrentHeaders, Dependency, Depends

    class Watched(Dependency):
        async def __aenter__(self):
            return None

    def transfer(
        amount: Annotated[int, Watched()],
        ledger: Annotated[str, Depends(lambda: APP_SECRET)],
        account: str = Depends(lambda: APP_SECRET),
        headers: dict = CurrentHeaders(),  # noqa: B008
    ) -> str:
        assert account == ledger == APP_SECRET
        return bank.send(amount)

    assert asyncio.run(rig.run(bank.guarded(transfer), [FIVE])) == ["sent 5"]
    assert person.requests[0].arguments == FIVE


@only("fastmcp")
def test_an_argument_that_only_a_dependency_reads_is_an_error(rig, bank):
    from fastmcp.dependencies import CallArgument, Depends

    def find_account(owner: str = CallArgument()) -> str:
        return owner

    def transfer(amount: int, account: str = Depends(find_account)): ...

    def declared(amount: int, owner: str, account: str = Depends(find_account)): ...

    with pytest.raises(TypeError, match="add owner to the tool's own parameters"):
        bank.guarded(transfer)
    assert "owner" in inspect.signature(bank.guarded(declared)).parameters


@only("fastmcp")
def test_loading_fastmcp_does_not_break_another_frameworks_late_annotation(rig, bank, person):
    injected = pytest.importorskip("langchain_core.tools").InjectedToolArg

    @bank.guard.requires_confirmation
    def transfer(amount: int, account: Annotated[Account, injected]):
        return account

    class Account(str): ...

    assert transfer(5, APP_SECRET) == APP_SECRET
    assert person.requests[0].arguments == FIVE


@only("adk")
def test_adks_unannotated_context_is_left_out_and_names_the_user(rig, bank, person):
    def transfer(amount: int, tool_context) -> str:
        """Send money."""
        return bank.send(amount)

    asyncio.run(rig.run(bank.guarded(transfer), [FIVE]))

    assert (person.requests[0].arguments, person.requests[0].user) == (FIVE, "bob")


def test_the_helpers_import_no_framework():
    code = "import sys, hitlguard.integrations; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert b"hitlguard.integrations" in loaded.split()
    assert not set(loaded.split()) & {b"anyio", b"langchain_core", b"mcp", b"pydantic_ai"}
