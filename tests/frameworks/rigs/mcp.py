import asyncio
from contextlib import asynccontextmanager

from mcp import Client
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.tools import Tool

from tests.frameworks.support import APP_SECRET

ON_DENY = ToolError
tool = Tool.from_function


@asynccontextmanager
async def lifespan(server):
    yield {"key": APP_SECRET}


def server(function):
    made = MCPServer("bank", lifespan=lifespan, log_level="CRITICAL")
    made.tool()(function)
    return made


def schema(function):
    (found,) = asyncio.run(server(function).list_tools())
    return found.description, found.input_schema, found.output_schema


def with_context(send):
    def transfer(ctx: Context, amount: int) -> str:
        """Send money."""
        assert ctx.request_context.lifespan_context["key"] == APP_SECRET
        return send(amount)

    return transfer


async def run(function, *turns):
    told = []
    async with Client(server(function)) as client:
        for turn in turns:
            results = await asyncio.gather(*(client.call_tool(function.__name__, c) for c in turn))
            told += [text_of(result) for result in results]
    return told


def text_of(result):
    return "\n".join(block.text for block in result.content)
