"""A guard above a decorator that registered the raw function would guard nothing."""

import functools

import pytest

from hitlguard import requires_confirmation
from hitlguard.integrations import in_thread


@pytest.fixture(params=["mcp", "fastmcp", "pydantic_ai", "toolset"])
def register(request):
    """A framework's decorator that returns its function unchanged."""
    if request.param == "mcp":
        return pytest.importorskip("mcp.server.mcpserver").MCPServer("bank").tool()
    if request.param == "fastmcp":
        return pytest.importorskip("fastmcp").FastMCP("bank").tool
    pydantic_ai = pytest.importorskip("pydantic_ai")
    owner = pydantic_ai.FunctionToolset() if request.param == "toolset" else pydantic_ai.Agent()
    return owner.tool_plain


def wrong_order():
    return pytest.raises(TypeError, match=r"(?s)already registered.*@requires_confirmation\n +def")


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_the_guard_above_a_registering_decorator_raises(register):
    with wrong_order():

        @requires_confirmation(
            tier=3,
        )
        @register
        async def wipe(path: str) -> None: ...


def test_a_wrapper_on_either_side_does_not_hide_the_mistake(register):
    with wrong_order():

        @requires_confirmation
        @logged
        @register
        def wipe(path: str) -> None: ...

    with wrong_order():

        @requires_confirmation
        @register
        @logged
        def shred(path: str) -> None: ...

    with wrong_order():

        @requires_confirmation
        @in_thread
        @register
        def burn(path: str) -> None: ...


def test_a_decorator_of_your_own_that_registers_is_noticed(register):
    def expose(function):
        register(function)
        return function

    with wrong_order():

        @requires_confirmation
        @expose
        def wipe(path: str) -> None: ...


def test_protecting_a_function_that_a_decorator_registered_raises(register, bank):
    @register
    def wipe(path: str) -> None: ...

    with wrong_order():
        bank.guard.protect([wipe])


def test_the_mistake_is_noticed_where_there_is_no_source(register):
    typed = "@guard\n@server.tool\ndef wipe(path: str) -> None: ..."
    server = type("Server", (), {"tool": staticmethod(register)})

    with wrong_order():
        exec(compile(typed, "<typed>", "exec"), {"guard": requires_confirmation, "server": server})


def test_the_right_order_is_accepted_with_other_decorators_around(register, bank):
    @register
    @logged
    @bank.guard.requires_confirmation(confirmer=lambda request: False, on_deny="return")
    @logged
    @(lambda function: function)
    def transfer(amount: int) -> str:
        return bank.send(amount)

    assert "rejected" in transfer(5)
    assert bank.sent == []


def test_a_tool_of_the_claude_sdk_is_refused():
    sdk = pytest.importorskip("claude_agent_sdk")

    with pytest.raises(TypeError, match="SdkMcpTool is a framework's tool"):

        @requires_confirmation
        @sdk.tool("wipe", "Wipe a folder.", {"path": str})
        async def wipe(arguments): ...
