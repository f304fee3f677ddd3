"""Guards the tools and toolsets of Google's Agent Development Kit, at `run_async`."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool

from ... import Denied, Guard
from .._catalog import Options
from .gates import Invocation, ToolGate, ToolGates, Values, as_instance_of, hosted, is_gated


class _Adk(ToolGate):
    def deny(self, denied: Denied) -> Any:
        return {"error": str(denied)}

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        if isinstance(result, str):
            return super().add_note(result, note, call)
        # ADK puts any other result under this key too.
        return {**(result if isinstance(result, dict) else {"result": result}), "approval": note}

    def has_failed(self, result: Any) -> bool:
        return isinstance(result, dict) and (
            any(map(result.get, ("error", "isError", "is_error")))
            or result.get("status") == "ERROR"
        )


def adapt(tool: BaseTool, guard: Guard, options: Options) -> Any:
    return _guarded(tool, guard, options, partial(_Adk, guard, options))


def _guarded(tool: Any, guard: Guard, options: Options, declare: Callable[..., _Adk]) -> Any:
    function = tool.func if isinstance(tool, FunctionTool) else None
    if is_gated(tool.run_async, guard, options) or is_gated(function, guard, options):
        return tool
    if getattr(tool.run_async, "__func__", None) is BaseTool.run_async:
        hosted(tool)
    if inspect.isasyncgenfunction(function):
        # A live run calls a streaming tool's function directly.
        raise TypeError(f"{tool.name} streams, so protect cannot guard it. Decorate its function")
    gate = declare(tool.name, tool.description, _schema_of(tool))

    async def run_async(*, args: Values, tool_context: Any) -> Any:
        runner = tool
        call = Invocation(args, lambda v: runner.run_async(args=v, tool_context=tool_context))
        if function:
            values, errors = _converted(tool, gate, args)
            if errors:
                return tool._build_validation_error_response(errors)
            # A second conversion could change a value after it was approved.
            runner = copy.copy(tool)
            runner._preprocess_args_with_validation = lambda values: (values, [])
            call = call._replace(values=values, validate=partial(_validated, tool))
        return await gate.arun(call._replace(context=tool_context))

    guarded = copy.copy(tool)
    guarded.run_async = gate.mark(run_async)
    if function:
        guarded.func = gate.around(function, tool._ignore_params)
        guarded._get_declaration = tool._get_declaration
    return guarded


def _converted(tool: Any, gate: _Adk, args: Values) -> tuple[Values, list[str]]:
    """The model's arguments as the function would get them, and ADK's objections to them."""
    parameters = inspect.signature(tool.func).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    values, errors = tool._preprocess_args_with_validation(
        {
            name: value
            for name, value in args.items()
            if (takes_any or name in parameters) and name not in tool._ignore_params
        }
    )
    return gate.bind(tool.func, (), values).values, errors


def _validated(tool: Any, values: Values) -> Any:
    typed, errors = tool._preprocess_args_with_validation(values)
    if errors:
        raise ValueError(errors)
    return typed


def _schema_of(tool: BaseTool) -> Any:
    declaration = tool._get_declaration()
    if declaration and declaration.parameters:
        schema = declaration.parameters.json_schema
        return schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return declaration and declaration.parameters_json_schema


def adapt_toolset(toolset: BaseToolset, guard: Guard, options: Options) -> Any:
    gates = ToolGates(_Adk, guard, options)
    kind: Any = type(toolset)
    if is_gated(kind.get_tools, guard, gates.options):
        return toolset

    def guarded(tool: BaseTool) -> Any:
        return _guarded(tool, guard, gates.options, gates.get)

    # The original does the listing, so that the caches which the two share hold only its tools.
    class Guarded(kind):  # type: ignore[misc]
        @gates.mark
        async def get_tools(self, readonly_context: Any = None) -> list[BaseTool]:
            return list(map(guarded, await toolset.get_tools(readonly_context)))

        async def get_tools_with_prefix(self, readonly_context: Any = None) -> list[BaseTool]:
            return list(map(guarded, await toolset.get_tools_with_prefix(readonly_context)))

        async def process_llm_request(self, *, tool_context: Any, llm_request: Any) -> None:
            # Some toolsets put their tools straight into the request.
            tools, before = llm_request.tools_dict, dict(llm_request.tools_dict)
            await toolset.process_llm_request(tool_context=tool_context, llm_request=llm_request)
            tools.update({n: guarded(t) for n, t in tools.items() if t is not before.get(n)})

    return as_instance_of(Guarded, toolset)
