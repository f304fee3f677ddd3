import asyncio

from fastmcp import Client, Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import Tool

from tests.frameworks.rigs.mcp import lifespan, text_of
from tests.frameworks.support import APP_SECRET

ON_DENY = ToolError
tool = Tool.from_function


def server(function, **options):
    made = FastMCP("bank", lifespan=lifespan, mask_error_details=True)
    made.tool(function, **options)
    return made


def schema(function):
    made = tool(function)
    return made.description, made.parameters, made.output_schema


def with_context(send):
    def transfer(ctx: Context, amount: int) -> str:
        """Send money."""
        assert ctx.lifespan_context["key"] == APP_SECRET
        return send(amount)

    return transfer


async def run(function, *turns, **options):
    told = []
    async with Client(server(function, **options)) as client:
        for turn in turns:
            calls = (client.call_tool_mcp(function.__name__, call) for call in turn)
            told += map(text_of, await asyncio.gather(*calls))
    return told
