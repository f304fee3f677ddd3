"""An MCP server on stdio. Run with the kind of server, and a file for what happens in it."""

import json
import sys

from hitlguard import Guard
from hitlguard.confirmers import EventConfirmer
from hitlguard.integrations import report_edit
from hitlguard.integrations.mcp import ElicitationConfirmer

kind, diary = sys.argv[1:]
if kind == "mcp":
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server, how = MCPServer("bank"), {}
else:
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError

    server, how = FastMCP("bank"), {"show_banner": False}


def note(**facts):
    with open(diary, "a") as file:
        print(json.dumps(facts), file=file)


guard = Guard(
    confirmer=ElicitationConfirmer(),
    on_deny=ToolError,
    on_edit=report_edit,
    audit=[lambda event: note(**event.to_dict())],
)


def send(amount, to):
    note(type="body", amount=amount, to=to)
    return f"sent {amount} to {to}"


@server.tool()
@guard.requires_confirmation(editable=["amount", "to"], impact="Sends {amount} EUR")
def transfer(ctx: Context, amount: int, to: str = "acme", password: str = "hunter2") -> str:
    return send(amount, to)


@server.tool()
@guard.requires_confirmation
async def async_transfer(ctx: Context, amount: int) -> str:
    return send(amount, "acme")


@server.tool()
@guard.requires_confirmation(timeout=0.05)
def hurried(ctx: Context, amount: int) -> str:
    return send(amount, "acme")


@server.tool()
@guard.requires_confirmation
def without_context(amount: int) -> str:
    return send(amount, "acme")


@server.tool()
@guard.requires_confirmation(confirmer=EventConfirmer())
def asked_elsewhere(amount: int) -> str:
    return send(amount, "acme")


@server.tool()
def unguarded(amount: int) -> str:
    return send(amount, "acme")


server.run(**how)
