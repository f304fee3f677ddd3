"""Rules: the user's code that reads a call's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..bind.signature import Binder, signature_of
from .distrust import ANYTHING, expected_of, holds_nan
from .totals import Total

if TYPE_CHECKING:
    from ..passage import Passage


@dataclass(frozen=True)
class Rule:
    """A condition with a `name` for the record and a `message` for the approver."""

    when: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    message: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.when):
            raise TypeError("a rule must be callable, such as lambda amount: amount > 1000")
        if not isinstance(self.name, str | None) or not isinstance(self.message, str | None):
            raise TypeError("a rule's name and message must be text")


class Doubt(NamedTuple):
    """A rule could not give a verdict that deserves trust, so the call asks."""

    why: str


def check_names(option: str, names: Collection[str], binder: Binder | None) -> None:
    if binder is not None:
        for name in names:
            if name not in binder.parameters:
                raise ValueError(
                    f"{option} names {name!r}, which is not a parameter of the tool; "
                    f"its parameters are: {', '.join(binder.parameters) or 'none'}"
                )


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
        self._only = (
            wanted[0].name if len(wanted) == len(self._positional) == len(self.names) == 1 else None
        )

    def read(self, passage: Passage, values: Mapping[str, Any]) -> Any:
        if self._only:
            return self._function(values[self._only])
        call = passage.call(values)
        given = {**values, "call": call} if self._takes_call else values
        rest = call.arguments if self._takes_rest else {}
        keywords = {name: value for name, value in rest.items() if name not in self._positional}
        keywords.update((name, given[name]) for name in self._keywords)
        return self._function(*[given[name] for name in self._positional], **keywords)


class Condition:
    """A `Rule` fitted to one tool."""

    def __init__(self, rule: Rule, binder: Binder | None) -> None:
        self._reader = Reader("rule", rule.when, binder)
        self.parameters = self._reader.names
        # A policy's rule has no binder: it sees every tool, so it was not written for their types.
        self._expected = {
            name: expected_of(parameter, binder.annotation(name))
            for name, parameter in (binder.parameters.items() if binder else ())
            if binder and (self._reader.reads_all or name in self.parameters)
        }
        name = rule.name or getattr(rule.when, "__name__", "<lambda>")
        if name != "<lambda>":
            self.label = f"rule {name}"
        else:
            self.label = f"rule on {', '.join(self._reader.names) or 'the call'}"
        self.message = f"{self.label} matched"
        if rule.message:
            self.message = f"{rule.name}: {rule.message}" if rule.name else rule.message

    def judge(self, passage: Passage) -> Any:
        """Return what the rule returned, or a `Doubt`. Only `False` exempts the call."""
        try:
            verdict = self._reader.read(passage, passage.values)
            return (self.distrust(passage) or False) if verdict is False else verdict
        except Exception as error:
            return self.failed(error)

    def failed(self, error: BaseException) -> Doubt:
        # Only the type: the text of an exception may quote a secret.
        return Doubt(f"{self.label} raised {type(error).__name__}")

    def distrust(self, passage: Passage) -> Doubt | None:
        """Find an argument for which the rule's `False` would mean nothing."""
        values, tool = passage.values, passage.tool
        for name in values if self._reader.reads_all else self._reader.names:
            value, expected = values[name], self._expected.get(name, ANYTHING)
            if type(value) is int and int in expected.always:
                continue
            if tool.treatments.get(name) == "hidden":
                continue
            if misfit := expected.misfit_in(value):
                return Doubt(f"{self.label} got {misfit} for {name}, against its annotation")
            if holds_nan(value):
                return Doubt(f"{self.label} got a NaN in {name}")
        return None


class Sum:
    """A `Total` fitted to one tool."""

    def __init__(self, total: Total, binder: Binder | None, label: str) -> None:
        check_names("Total", [total.parameter], binder)
        total.attach(label)
        self._total = total
        self.label = f"total of {total.parameter}"
        self.message = total.message

    def judge(self, passage: Passage) -> bool | Doubt:
        over = self._total.judge(passage)
        if over is None:
            return Doubt(f"{self._total.parameter} is negative, not finite or not a number")
        return over


def discard(awaitable: Any) -> None:
    """Drop a result that will never be awaited, without Python's warning about it."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()
