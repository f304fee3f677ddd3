"""Rules: the user's code that reads a call's arguments. Only a trusted `False` exempts a call."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from inspect import isawaitable
from typing import Any, NamedTuple, Protocol

from ..arguments.arrays import python_value
from ..arguments.signature import Binder
from ..base.clock import Deadline
from ..base.errors import Refusal
from ..tools.inputs import CallInput
from ..tools.nans import holds_nan
from ..tools.readers import Reader, discard
from ..tools.rule_inputs import ANYTHING, Expected, expected_of
from ..waiting.waiter import Waiter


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


class Finding(NamedTuple):
    """Why a rule does not exempt a call."""

    why: str
    needs_person: bool = True
    """True for a policy's rule, and for one that failed or was given a value that it cannot judge.

    The call is then tier 3, and neither a promotion nor `on_timeout="approve"` applies.
    """
    tier: int | None = None
    """What it raises the call to, if that is not the tool's own tier."""
    is_total: bool = False
    """Running the same call again is what a total limits, so no grant covers it."""


class Judge(Protocol):
    """A `FittedRule`, or the conditions of a policy's entry."""

    def judge(self, call: CallInput) -> Finding | Awaitable[Finding | None] | None:
        """None if the rule exempts the call. It never raises."""


class FittedRule:
    """A `Rule` fitted to one tool, or a policy's rule for every tool."""

    def __init__(self, rule: Rule, binder: Binder | None, *, from_policy: bool = False) -> None:
        self._reader = Reader("rule", rule.when, binder)
        self.parameters = self._reader.names
        self._binder = binder
        name = rule.name or getattr(rule.when, "__name__", "<lambda>")
        if name != "<lambda>":
            self._title = f"rule {name}"
        else:
            self._title = f"rule on {', '.join(self._reader.names) or 'the call'}"
        message = f"{self._title} matched"
        if rule.message:
            message = f"{rule.name}: {rule.message}" if rule.name else rule.message
        self._matched = Finding(message, needs_person=from_policy)

    @cached_property
    def _expected(self) -> dict[str, Expected]:
        """Read at the first call, because an annotation may name a class from further down."""
        binder = self._binder
        return {
            name: expected_of(parameter, binder.annotation(name))
            for name, parameter in (binder.parameters.items() if binder else ())
            if binder and (self._reader.reads_all or name in self.parameters)
        }

    def judge(self, call: CallInput) -> Finding | Awaitable[Finding | None] | None:
        try:
            verdict = self._reader.read(call, call.values)
            if type(verdict) is not bool and isawaitable(verdict):
                return self._await(call, verdict)
            return self._weigh(call, verdict)
        except Exception as error:
            return self._failed(error)

    async def _await(self, call: CallInput, verdict: Awaitable[object]) -> Finding | None:
        try:
            return self._weigh(call, await verdict)
        except Exception as error:
            return self._failed(error)

    def _weigh(self, call: CallInput, verdict: object) -> Finding | None:
        verdict = verdict if type(verdict) is bool else python_value(verdict)
        if verdict is False:
            return self._unfit_input(call)
        if verdict is True:
            return self._matched
        return Finding(f"{self._title} returned {type(verdict).__name__}, not True or False")

    def _failed(self, error: BaseException) -> Finding:
        # Only the type: the text of an exception may quote a secret.
        return Finding(f"{self._title} raised {type(error).__name__}")

    def _unfit_input(self, call: CallInput) -> Finding | None:
        """Find an argument for which the rule's `False` would mean nothing."""
        for name in call.values if self._reader.reads_all else self._reader.names:
            value, expected = call.values[name], self._expected.get(name, ANYTHING)
            if call.tool.treatments.get(name) == "hidden":  # The application's, and may be huge.
                continue
            if mismatch := expected.mismatch_in(value):
                return Finding(f"{self._title} got {mismatch} for {name}, against its annotation")
            if holds_nan(value):
                return Finding(f"{self._title} got a NaN in {name}")
        return None


async def await_findings(
    verdicts: list[Awaitable[Finding | None]], waiter: Waiter, deadline: Deadline
) -> list[Finding]:
    """The findings of async rules. One that is late does not exempt the call."""
    findings = []
    try:
        for verdict in verdicts:
            try:
                findings.append(await waiter.resolve(verdict, deadline))
            except Refusal as refusal:
                findings.append(Finding(f"a rule raised {type(refusal).__name__}"))
    finally:
        for verdict in verdicts:
            discard(verdict)
    return [finding for finding in findings if finding]
