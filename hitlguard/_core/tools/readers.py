"""Calls a user's rule or impact with the arguments that it asks for."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..arguments.signature import Binder, signature_of
from .inputs import CallInput
from .tool import check_names


class Reader:
    """Calls a user's function with the tool parameters that its signature names."""

    def __init__(self, option: str, function: Callable[..., Any], binder: Binder | None) -> None:
        self._function = function
        fixed = function.keywords if isinstance(function, partial) else ()
        wanted = [p for p in signature_of(function).parameters.values() if p.name not in fixed]
        if any(p.kind is p.VAR_POSITIONAL for p in wanted):
            raise TypeError(f"{option} must name the parameters it reads, or take **kwargs or call")
        self._positional = [p.name for p in wanted if p.kind < p.VAR_POSITIONAL]
        self._keywords = [p.name for p in wanted if p.kind is p.KEYWORD_ONLY]
        self._takes_rest = any(p.kind is p.VAR_KEYWORD for p in wanted)
        self.names = self._positional + self._keywords
        # Without a signature the model chooses the names, and must not be able to shadow `call`.
        self._takes_call = "call" in self.names and not (binder and "call" in binder.parameters)
        if self._takes_call:
            self.names.remove("call")
        check_names(option, self.names, binder)
        self.reads_all = self._takes_call or self._takes_rest

    def read(self, call: CallInput, values: Mapping[str, Any]) -> Any:
        keywords = {}
        if self._takes_rest:
            rest = call.for_rules(values).arguments
            keywords = {name: rest[name] for name in rest if name not in self._positional}
        if self._takes_call:
            values = {**values, "call": call.for_rules(values)}
        for name in self._keywords:
            keywords[name] = values[name]
        return self._function(*map(values.__getitem__, self._positional), **keywords)


def discard(awaitable: Any) -> None:
    """Drop a result that will never be awaited, without Python's warning about it."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()
