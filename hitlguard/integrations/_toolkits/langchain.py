"""Guards a LangChain tool at `_run`, which comes after its validation and any middleware."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import (
    _get_runnable_config_param,
    _is_injected_arg_type,
    _normalize_message_content,
    _stringify,
    get_all_basemodel_annotations,
)
from langchain_core.utils.function_calling import convert_to_openai_tool

from ... import Guard
from ...ext import value_at
from .._catalog import Options
from .gates import Invocation, ToolGate, Values, is_gated, refuse_overrides

_CALL_ID = "hitlguard call id"
"""The keyword that takes the id to `_run`, which LangChain does not give it."""


class _LangChain(ToolGate):
    original: BaseTool

    def as_result(self, value: Any, call: Invocation) -> Any:
        if isinstance(value, str) and call.call_id:
            name = self.original.name
            value = ToolMessage(value, tool_call_id=call.call_id, name=name, status="error")
        return (value, None) if self._has_artifact and not isinstance(value, tuple) else value

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        if self._has_artifact and isinstance(result, tuple):
            return _with_note(result[0], note), *result[1:]
        return _with_note(result, note)

    def has_failed(self, result: Any) -> bool:
        content = result[0] if self._has_artifact and isinstance(result, tuple) else result
        if isinstance(content, ToolMessage):
            return content.status == "error"
        # The community's toolkits catch their errors, and return them as text with this start.
        is_community = type(self.original).__module__.startswith("langchain_community.")
        return is_community and isinstance(content, str) and content.startswith("Error: ")

    @property
    def _has_artifact(self) -> bool:
        return self.original.response_format == "content_and_artifact"


def adapt(tool: BaseTool, guard: Guard, options: Options) -> BaseTool:
    kind: Any = type(tool)
    functions = {n: f for n in ("func", "coroutine") if callable(f := vars(tool).get(n))}
    entries = functions.values() or [tool._run]
    if all(is_gated(entry, guard, options) for entry in entries) and (
        functions or kind._arun is BaseTool._arun or is_gated(tool._arun, guard, options)
    ):
        return tool
    refuse_overrides(tool, [BaseTool, StructuredTool, Tool], "invoke", "ainvoke", "run", "arun")
    schema = convert_to_openai_tool(tool)["function"].get("parameters")
    server = value_at(tool.metadata, "mcp.server.name")
    gate = _LangChain(guard, options, tool.name, tool.description, schema, server)
    gate.original = tool
    marked = _marked_as_injected(tool) - set(options.get("show", ()))
    # Without an `_arun` of its own, a tool is given what its `_run` asks for.
    async_entry = kind._run if kind._arun is BaseTool._arun else kind._arun

    def bind(method: Any, entry: Any, args: Any, kwargs: Values, function: Any) -> Invocation:
        call_id = kwargs.pop(_CALL_ID, None)
        like = function if function and isinstance(tool, StructuredTool) else entry.__get__(tool)
        injected = marked | _added_for(entry, "run_manager")
        injected |= {n for n in tool._injected_args_keys if call_id and kwargs.get(n) == call_id}
        call = gate.bind(method, args, kwargs, injected=injected, like=like)

        def validate(values: Values) -> Any:
            return tool._parse_input({**kwargs, **values}, call_id)

        return call._replace(call_id=call_id, validate=validate)

    @wraps(kind._run)
    def _run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return gate.run(bind(tool._run, kind._run, args, kwargs, functions.get("func")))

    @wraps(async_entry)
    async def _arun(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = functions.get("coroutine") or functions.get("func")
        return await gate.arun(bind(tool._arun, async_entry, args, kwargs, function))

    def _to_args_and_kwargs(self: Any, tool_input: Any, tool_call_id: str | None) -> Any:
        args, kwargs = tool._to_args_and_kwargs(tool_input, tool_call_id)
        return args, {**kwargs, _CALL_ID: tool_call_id}

    methods = {
        "__module__": __name__,
        "_run": gate.mark(_run),
        "_arun": gate.mark(_arun),
        "_to_args_and_kwargs": _to_args_and_kwargs,
        # A sync tool's own `ainvoke` would wait in a thread, which no cancellation reaches.
        "ainvoke": BaseTool.ainvoke,
    }
    guarded = tool.model_copy(
        update={
            name: gate.around(function, marked | _added_for(function, "callbacks"))
            for name, function in functions.items()
        }
    )
    object.__setattr__(guarded, "__class__", type(kind)(kind.__name__, (kind,), methods))
    return guarded


def _marked_as_injected(tool: BaseTool) -> set[str]:
    """What LangGraph drops from a model's call. It misses a mark that is only on a `_run`."""
    model = None if isinstance(tool.args_schema, dict) else tool.get_input_schema()
    marked = tool._injected_args_keys if isinstance(tool, StructuredTool) else ()
    fields = get_all_basemodel_annotations(model) if model else {}
    return {*marked, *(n for n in fields if _is_injected_arg_type(fields[n]))}


def _added_for(function: Callable[..., Any], manager: str) -> set[str]:
    """The parameters that LangChain itself fills when it calls this function."""
    added = manager, _get_runnable_config_param(function)
    return {name for name in inspect.signature(function).parameters if name in added}


def _with_note(content: Any, note: str) -> Any:
    if isinstance(content, ToolMessage):
        return content.model_copy(update={"content": _with_note(content.content, note)})
    if isinstance(content, list) and _normalize_message_content(content) is not None:
        return [*content, {"type": "text", "text": note}]
    if isinstance(content, list) and all(isinstance(item, ToolOutputMixin) for item in content):
        return [_with_note(item, note) for item in content]
    if isinstance(content, ToolOutputMixin):  # LangGraph's `Command`.
        command: Any = content
        if not isinstance(command.update, dict) or "messages" not in command.update:
            return content
        messages = [
            _with_note(message, note) if isinstance(message, ToolMessage) else message
            for message in command.update["messages"]
        ]
        return replace(command, update={**command.update, "messages": messages})
    return f"{content if isinstance(content, str) else _stringify(content)}\n{note}"
