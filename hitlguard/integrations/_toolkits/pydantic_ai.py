"""Guards Pydantic AI's tools and toolsets, where they are given validated arguments."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from types import MethodType
from typing import Any, NamedTuple

from pydantic_ai import RunContext, Tool, ToolFailed, ToolReturn
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    DynamicToolset,
    ExternalToolset,
    ToolsetTool,
    WrapperToolset,
)

from ... import Denied, Guard
from ...ext import is_one_of, value_at
from .._catalog import Options
from .gates import Invocation, ToolGate, ToolGates, Values, awaited, is_gated

# The modules whose wrapper toolsets pass every call on to the toolset that they wrap.
_PASS_THROUGH_MODULES = "pydantic_ai.toolsets.", __name__
_EXTERNAL = "cannot be guarded: the application runs an external tool, after the run has ended"


class _PydanticAI(ToolGate):
    def deny(self, denied: Denied) -> Any:
        raise ToolFailed(str(denied)) from denied

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        if isinstance(result, str):
            return super().add_note(result, note, call)
        full = result if isinstance(result, ToolReturn) else ToolReturn(result)
        before = [full.content] if isinstance(full.content, str) else full.content or ()
        return replace(full, content=[*before, note])


def adapt(tool: Tool[Any], guard: Guard, options: Options) -> Tool[Any]:
    schema = tool.function_schema
    if is_gated(schema.function, guard, options):
        return tool
    gate = _PydanticAI(guard, options, tool.name, tool.description, schema.json_schema)
    check = schema.adapt_args_validator(tool.args_validator)

    async def call(_: object, values: Values, context: RunContext[Any]) -> Any:
        values = gate.bind(schema.function, (), values).values
        validate = _validation(schema.validator, check, context)
        call = Invocation(values, lambda v: schema.call(v, context), None, context, validate)
        return await gate.arun(call)

    guarded = copy.copy(tool)
    guarded.function_schema = own = copy.copy(schema)
    guarded.function = own.function = gate.around(schema.function)
    vars(own)["call"] = MethodType(call, own)
    return guarded


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    gates: ToolGates[_PydanticAI] = field(repr=False)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        for name, tool in tools.items():
            if tool.tool_def.kind == "external":
                raise TypeError(f"{name} {_EXTERNAL}")
            self._gate_of(name, tool)
        return tools

    async def call_tool(
        self, name: str, tool_args: Values, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        def body(values: Values) -> Any:
            return self.wrapped.call_tool(name, values, ctx, tool)

        if (gate := self._gate_of(name, tool)) is None:
            return await body(tool_args)
        if function := _route(self.wrapped, tool).function:
            tool_args = gate.bind(function, (), tool_args).values
        validate = _validation(tool.args_validator, tool.args_validator_func, ctx)
        return await gate.arun(Invocation(tool_args, body, None, ctx, validate))

    def _gate_of(self, name: str, tool: ToolsetTool[Any]) -> _PydanticAI | None:
        """None for a tool that the guard already gates, inside the wrapped toolset."""
        guard, options = self.gates.guard, self.gates.options
        toolsets, function = _route(self.wrapped, tool)
        # An application's own wrapper may add tools, which never reach an inner gate.
        passed = takewhile(lambda t: type(t).__module__.startswith(_PASS_THROUGH_MODULES), toolsets)
        inner = [each.gates for each in passed if isinstance(each, GuardedToolset)]
        if is_gated(function, guard, options) or any(c.is_gated(guard, options) for c in inner):
            return None
        source, server, found = toolsets[-1], None, tool.tool_def
        if is_one_of(source, (("pydantic_ai", "MCPToolset"),)):
            server = source.id or value_at(source, "server_info.name")
        return self.gates.get(name, found.description, found.parameters_json_schema, server)


def adapt_toolset(toolset: AbstractToolset[Any], guard: Guard, options: Options) -> Any:
    def refuse_external(part: AbstractToolset[Any]) -> None:
        if isinstance(part, ExternalToolset):
            raise TypeError(f"an ExternalToolset {_EXTERNAL}")

    toolset.apply(refuse_external)
    gates = ToolGates(_PydanticAI, guard, options)
    if isinstance(toolset, GuardedToolset) and toolset.gates.is_gated(guard, gates.options):
        return toolset
    return GuardedToolset(toolset, gates)


class _Route(NamedTuple):
    toolsets: list[Any]
    """From the outside in, down to the one that has the tool."""
    function: Callable[..., Any] | None


def _route(toolset: Any, tool: Any) -> _Route:
    # Not by `tool.toolset`: it may name a wrapper further out, and a guard would defer to itself.
    toolsets = [toolset]
    while True:
        if isinstance(toolset, WrapperToolset):
            toolset = toolset.wrapped
        elif isinstance(toolset, CombinedToolset) and hasattr(tool, "source_tool"):
            toolset, tool = tool.source_toolset, tool.source_tool
        elif isinstance(toolset, DynamicToolset) and toolset._toolset:
            toolset = toolset._toolset
        else:
            return _Route(toolsets, value_at(tool, "call_func.__self__.function"))
        toolsets.append(toolset)


def _validation(
    validator: Any, check: Callable[..., Any] | None, context: RunContext[Any]
) -> Callable[[Values], Any]:
    async def validate(values: Values) -> Any:
        typed = validator.validate_python(values, by_name=True, context=context.validation_context)
        if check:
            await awaited(check(context, **typed))
        return typed

    return validate
