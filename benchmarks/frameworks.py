"""What one approval adds to a scripted agent run: through hitlguard, and the framework's own way.

Each framework runs the same script three ways: with no approval, with a guard whose confirmer says
yes at once, and with its native flow (pause, approve, resume). Both additions are measured against
the first, so each is a difference of two medians.
"""

import asyncio
import gc
import itertools
import os
import time

from hitlguard import Guard

from .harness import interleave

ARGUMENTS = {"amount": 5}


class Bank:
    def __init__(self):
        self.ran = 0

        async def transfer(amount: int) -> str:
            """Send money."""
            self.ran += 1
            return "sent"

        async def approve(request):
            return True

        self.plain = transfer
        # A listener takes the records, which would otherwise go to stderr.
        guard = Guard(confirmer=approve, audit=[lambda event: None])
        self.guarded = guard.requires_confirmation(transfer)


def langchain(bank):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            calls = [{"name": "transfer", "args": ARGUMENTS, "id": "call"}] * (len(messages) == 1)
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

        async def _agenerate(self, messages, *args, **options):
            return self._generate(messages)

    threads = itertools.count()

    def runner(tool, *middleware):
        # All three have the checkpointer, so that its own cost is not charged to the native flow.
        agent = create_agent(
            Scripted(), [tool], middleware=middleware, checkpointer=InMemorySaver()
        )

        async def run():
            config = {"configurable": {"thread_id": str(next(threads))}}
            result = await agent.ainvoke({"messages": ["go"]}, config)
            if "__interrupt__" in result:
                await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), config)

        return run

    native = HumanInTheLoopMiddleware({"transfer": True})
    return runner(bank.plain), runner(bank.guarded), runner(bank.plain, native)


def openai_agents(bank):
    from agents import Agent, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    def runner(tool):
        async def run():
            call = function_call("transfer", ARGUMENTS, call_id="call")
            model = ScriptedModel([[call], [assistant_message("done")]])
            agent = Agent("clerk", model=model, tools=[tool])
            result = await Runner.run(agent, "go")
            if result.interruptions:
                state = result.to_state()
                state.approve(result.interruptions[0])
                await Runner.run(agent, state)

        return run

    native = function_tool(bank.plain, needs_approval=True)
    return runner(function_tool(bank.plain)), runner(function_tool(bank.guarded)), runner(native)


def pydantic_ai(bank):
    from pydantic_ai import Agent, DeferredToolRequests, Tool
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def reply(messages, info):
        call = ToolCallPart("transfer", ARGUMENTS, "call")
        return ModelResponse([call if len(messages) == 1 else TextPart("done")])

    def runner(tool):
        agent = Agent(FunctionModel(reply), tools=[tool], output_type=[str, DeferredToolRequests])

        async def run():
            result = await agent.run("go")
            if isinstance(result.output, DeferredToolRequests):
                await agent.run(
                    message_history=result.all_messages(),
                    deferred_tool_results=result.output.build_results(approve_all=True),
                )

        return run

    native = Tool(bank.plain, requires_approval=True)
    return runner(Tool(bank.plain)), runner(Tool(bank.guarded)), runner(native)


def run(report):
    os.environ.update(
        LANGCHAIN_TRACING_V2="false",
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        PYDANTIC_AI_NO_BANNER="1",
    )
    sizes = {"calls": 1, "rounds": 1} if report.quick else {"calls": 5, "rounds": 100}
    frameworks = {
        "LangChain": langchain,
        "OpenAI Agents": openai_agents,
        "Pydantic AI": pydantic_ai,
    }
    for name, build in frameworks.items():
        bank = Bank()
        with asyncio.Runner() as loop:

            def contender(run_agent, bank=bank, loop=loop):
                def make_calls(calls):
                    bank.ran = 0
                    for _ in range(calls):
                        loop.run(run_agent())
                    return bank.ran

                return make_calls

            ways = dict(
                zip(["plain", "guarded", "native"], map(contender, build(bank)), strict=True)
            )
            # The harness collects before each turn, and the frameworks' heap makes that slow.
            gc.freeze()
            # CPU time, because the difference is small beside what other processes add to a run.
            took = interleave(ways, clock=time.process_time, **sizes)
        ours, theirs = took["guarded"] - took["plain"], took["native"] - took["plain"]
        report.ratio(f"An approval in {name} adds", ours, theirs, "native flow", "µs", at_most=0.1)
