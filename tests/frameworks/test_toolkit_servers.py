"""mcp-server-git, guarded through each framework's own MCP client. Each starts one server."""

import asyncio
import sys
from contextlib import asynccontextmanager

from hitlguard import Decision, Guard, Policy
from hitlguard.testing import FakeConfirmer
from tests.frameworks.support import PATIENCE, only

SERVER = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}


@asynccontextmanager
async def langchain(rig, guard):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(StdioTransport(**SERVER, keep_alive=False)) as adapter:
        tools = {tool.name: tool for tool in guard.protect(await adapter.list_tools())}
        yield lambda name, *turns: rig.run(tools[name], *turns)


@asynccontextmanager
async def openai_agents(rig, guard):
    from agents.mcp import MCPServerStdio

    original = MCPServerStdio(SERVER, name="mcp-git", client_session_timeout_seconds=PATIENCE)
    async with guard.protect(guard.protect([original]))[0] as server:
        assert isinstance(server, MCPServerStdio) and original.tool_meta_resolver is None
        yield lambda name, *turns: rig.run(server, *turns, name=name)


@asynccontextmanager
async def pydantic_ai(rig, guard):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    original = MCPToolset(StdioTransport(**SERVER, keep_alive=False), init_timeout=PATIENCE)
    async with guard.protect([original])[0] as toolset:
        yield lambda name, *turns: rig.run(toolset, *turns, name=name)


@asynccontextmanager
async def adk(rig, guard):
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    address = StdioConnectionParams(server_params=StdioServerParameters(**SERVER), timeout=PATIENCE)
    (toolset,) = guard.protect([McpToolset(connection_params=address)], server="mcp-git")
    try:
        yield lambda name, *turns: rig.run(toolset, *turns, name=name)
    finally:
        await toolset.close()


@only("adk", "langchain", "openai_agents", "pydantic_ai")
def test_a_servers_tools_are_guarded(rig, bank, git, tmp_path):
    edit = Decision.approve(arguments={"branch_name": "edited"})
    person = FakeConfirmer(Decision.deny("not that one"), edit, True)
    bank.guard.configure(
        confirmer=person, editable=True, policy=Policy(tools={"mcp-git/git_status": {"tier": 1}})
    )
    repository = {"repo_path": str(tmp_path)}
    branches = [[{**repository, "branch_name": name}] for name in ("denied", "asked")]

    async def scenario():
        async with globals()[rig.__name__.rpartition(".")[2]](rig, bank.guard) as run:
            return [
                *await run("git_status", [repository]),
                *await run("git_create_branch", *branches),
                *await run("git_checkout", [{**repository, "branch_name": "missing"}]),
            ]

    status, denied, edited, _ = map(str, asyncio.run(scenario()))

    assert git("branch", "--format=%(refname:short)").split() == ["edited", "main"]
    assert "On branch main" in status and "not that one" in denied
    assert "Created branch" in edited and "The approver changed the call" in edited
    assert bank.outcomes == ["succeeded", "rejected", "succeeded", "failed"]
    request = person.requests[0]
    assert (request.server, request.session_id, request.call_id) == ("mcp-git", "chat-1", "call-1")
    assert request.description and request.schemas["branch_name"]["type"] == "string"


@only("openai_agents")
def test_the_secrets_of_a_url_in_a_servers_name_stay_out_of_the_records(rig):
    from agents.mcp import MCPServerStdio

    person = FakeConfirmer(False)
    original = MCPServerStdio(SERVER, name="sse: https://bob:pw@bank.invalid/k3y?token=t0ken")
    (server,) = Guard(confirmer=person, audit=[]).protect([original])
    assert asyncio.run(server.call_tool("wipe", {})).is_error  # It was never connected.
    assert person.requests[0].server == "bank.invalid"
