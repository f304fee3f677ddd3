from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from tests.frameworks.support import APP_SECRET, numbered

ON_DENY = "return"
CONFIG = {"configurable": {"thread_id": "chat-1", "key": APP_SECRET}}


class Scripted(BaseChatModel):
    name: str
    turns: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        turn = sum(isinstance(message, AIMessage) for message in messages)
        calls = self.turns[turn] if turn < len(self.turns) else []
        calls = [{"name": self.name, "args": arguments, "id": id} for id, arguments in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def tool(function):
    return function if isinstance(function, BaseTool) else as_tool(function, parse_docstring=True)


def schema(function):
    found = convert_to_openai_tool(tool(function))["function"]
    return found["description"], found["parameters"], None


def with_context(send):
    def transfer(runtime: ToolRuntime, amount: int) -> str:
        """Send money.

        Args:
            amount: How much.
        """
        assert runtime.config["configurable"]["key"] == APP_SECRET
        return send(amount)

    return transfer


def agent(function, *turns, **options):
    made = tool(function)
    return create_agent(Scripted(name=made.name, turns=numbered(turns)), [made], **options)


def told(result):
    answers = [message for message in result["messages"] if isinstance(message, ToolMessage)]
    return [message.content for message in sorted(answers, key=lambda m: m.tool_call_id)]


async def run(function, *turns, **options):
    return told(await agent(function, *turns, **options).ainvoke({"messages": ["go"]}, CONFIG))
