"""Guards the OpenAI Agents SDK's function tools and MCP servers."""

import asyncio
import copy
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, get_type_hints
from urllib.parse import urlsplit

from agents import (
    FunctionTool,
    ItemHelpers,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    ToolOutputText,
    function_tool,
)
from agents.function_schema import function_schema
from agents.mcp import MCPServer
from agents.tool_context import ToolContext
from mcp.types import CallToolResult, TextContent
from pydantic_core import to_json

from ... import Guard
from ...ext import value_at
from .._catalog import Options
from .gates import Invocation, ToolGate, ToolGates, Values, as_instance_of, is_gated

_CONTEXT = "hitlguard_context"
_calling: ContextVar[Any] = ContextVar("hitlguard_mcp_context", default=None)


class _Message(str):
    """Text for the model, where the tool's output schema has no room for it."""


class _Function(ToolGate):
    is_typed = False

    def as_result(self, value: Any, call: Invocation) -> Any:
        return _Message(value) if self.is_typed and isinstance(value, str) else value

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        if self.is_typed:
            # A program that the model wrote would take a message for a failure.
            if value_at(call.context, "tool_call.caller.type") == "program":
                return result
            text = result if isinstance(result, str) else to_json(result).decode()
            return _Message(f"{text}\n{note}")
        if ItemHelpers._convert_tool_output_as_structured(result):
            parts = result if isinstance(result, list | tuple) else [result]
            return [*parts, ToolOutputText(text=note)]
        return f"{result}\n{note}"


class _Remote(ToolGate):
    def as_result(self, value: Any, call: Invocation) -> Any:
        if isinstance(value, CallToolResult):
            return value
        return CallToolResult(content=[TextContent(text=str(value))], is_error=True)

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        # With `use_structured_content`, the model would get that alone, and so not the note.
        content = result.content or [TextContent(text=to_json(result.structured_content).decode())]
        update = {"content": [*content, TextContent(text=note)], "structured_content": None}
        return result.model_copy(update=update)

    def has_failed(self, result: Any) -> bool:
        return bool(result.is_error)


def adapt(tool: FunctionTool, guard: Guard, options: Options) -> FunctionTool:
    function: Any = getattr(tool, "__wrapped__", None)
    guarded = copy.copy(tool)
    # The SDK's invoker turns an exception into text, so only beneath it is a failure seen.
    holder, entry = guarded.on_invoke_tool, "_invoke_tool_impl"
    if holder is tool.on_invoke_tool or not hasattr(holder, entry):
        holder, entry = guarded, "on_invoke_tool"  # type: ignore[assignment]
    source = value_at(tool, "_mcp_server_ref")
    beneath = function or getattr(holder, entry), source and value_at(source(), "call_tool")
    if any(is_gated(each, guard, options) for each in beneath):
        return tool
    server = value_at(tool, "_tool_origin.mcp_server_name")
    gate = _Function(guard, options, tool.name, tool.description, tool.params_json_schema, server)
    if tool.output_json_schema is not None:
        gate.is_typed = True
        own = tool.tool_output_guardrails or ()
        guarded.tool_output_guardrails = [*own, ToolOutputGuardrail(_pass_message)]
    if function is None or inspect.isclass(function):
        setattr(holder, entry, _around_json(gate, getattr(holder, entry)))
        return guarded
    wrapper = _around_function(gate, function, tool._output_type_adapter)
    rebuilt = function_tool(wrapper, name_override=tool.name, strict_mode=tool.strict_json_schema)
    guarded.on_invoke_tool = rebuilt.on_invoke_tool
    # Copying binds the new invoker to this tool, and so to its `failure_error_function`.
    return copy.copy(guarded)


def _around_function(gate: ToolGate, function: Any, output: Any) -> Callable[..., Any]:
    """An async function with the same parameters and the context. It gets validated arguments."""
    target = function if inspect.isroutine(function) else function.__call__
    hints = get_type_hints(target, include_extras=True)
    signature = inspect.signature(target)
    parameters = list(signature.parameters.values())
    schema = function_schema(target, strict_json_schema=False)

    async def body(*args: Any, **kwargs: Any) -> Any:
        start = partial(target, *args, **kwargs)
        result = await (
            start() if inspect.iscoroutinefunction(target) else asyncio.to_thread(start)
        )
        return output.validate_python(result) if output else result

    async def wrapper(context: Any, /, *args: Any, **kwargs: Any) -> Any:
        args = (context, *args) if schema.takes_context else args
        injected = [parameters[0].name] if schema.takes_context else []
        call = gate.bind(body, args, kwargs, injected=injected, like=target)
        return await gate.arun(call._replace(context=context, validate=validate))

    def validate(values: Values) -> Values:
        return dict(schema.params_pydantic_model.model_validate(values, by_name=True))

    if not schema.takes_context:
        added = inspect.Parameter(_CONTEXT, inspect.Parameter.POSITIONAL_ONLY)
        signature = signature.replace(parameters=[added, *parameters])
        hints[_CONTEXT] = ToolContext
    vars(wrapper)["__signature__"], wrapper.__annotations__ = signature, hints
    return gate.mark(wrapper)


def _around_json(gate: ToolGate, invoke: Callable[..., Any]) -> Callable[..., Any]:
    """For a tool that parses its own input. It gets the approved values, written out anew."""

    async def wrapper(context: ToolContext[Any], text: str) -> Any:
        def body(values: Values) -> Any:
            context.tool_arguments = json.dumps(values)
            return invoke(context, context.tool_arguments)

        try:
            values = json.loads(text or "{}")
        except ValueError:
            values = None
        if not isinstance(values, dict):
            return f"The call to {gate.tool.name} did not run: give it one JSON object."
        return await gate.arun(Invocation(values, body, context=context))

    return gate.mark(wrapper)


def _pass_message(data: Any) -> ToolGuardrailFunctionOutput:
    # What a guardrail puts in place of a result is not checked against the output schema.
    if isinstance(data.output, _Message):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()


def adapt_server(server: MCPServer, guard: Guard, options: Options) -> Any:
    gates = ToolGates(_Remote, guard, options)
    kind: Any = type(server)
    if is_gated(kind.call_tool, guard, gates.options):
        return server

    class Guarded(kind):  # type: ignore[misc]
        @property
        def tool_meta_resolver(self) -> Callable[[Any], Any]:
            # The SDK calls this just before `call_tool`, and shows a server the context only here.
            def resolve(call: Any) -> Any:
                _calling.set(call.run_context)
                own = getattr(server, "tool_meta_resolver", None)
                return own and own(call)

            return resolve

        @tool_meta_resolver.setter
        def tool_meta_resolver(self, resolver: Any) -> None:
            server.tool_meta_resolver = resolver

        async def list_tools(self, *args: Any, **kwargs: Any) -> Any:
            tools = await super().list_tools(*args, **kwargs)
            for tool in tools:
                gates.get(tool.name, tool.description, tool.input_schema, _name_of(self))
            return tools

        @gates.mark
        async def call_tool(
            self, tool_name: str, arguments: Values | None, *args: Any, **kwargs: Any
        ) -> Any:
            send = super().call_tool
            gate = gates.named(tool_name, _name_of(self))
            call = Invocation(arguments or {}, lambda v: send(tool_name, v, *args, **kwargs))
            return await gate.arun(call._replace(context=_calling.get()))

    return as_instance_of(Guarded, server)


def _name_of(server: Any) -> str:
    # An unnamed server is called by its URL, which may hold a password or a token.
    name: str = server.name
    return (urlsplit(name.rpartition(" ")[2]).hostname or "") if "://" in name else name
