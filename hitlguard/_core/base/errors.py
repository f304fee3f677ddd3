"""What the guard raises to callers, and what confirmers raise to the gate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from .records import Decision, Request

Outcome = Literal[
    "rejected",
    "timeout",
    "error",
    "changed",
    "invalid_edit",
    "too_large",
    "repeat",
    "flood",
    "stopped",
    "expired",
    "used",
    "dry_run",
    "pending",
]

# The model reads these: why nothing ran, and whether to retry.
_ADVICE: dict[Outcome, tuple[str, str]] = {
    "rejected": ("a person rejected it", "Do not retry it or reach the same result another way."),
    "timeout": ("nobody approved it in time", "Tell the user before you try again."),
    "error": ("approval could not be obtained", "Do not retry now; tell the user."),
    "changed": ("its arguments changed while it awaited approval", "You may call it again."),
    "invalid_edit": ("the approver's edit could not be used", "You may ask again."),
    "too_large": ("its arguments are too large for a person to review", "Retry with less data."),
    "repeat": ("a person already rejected this call", "Do not retry it."),
    "flood": ("too many approvals have been requested", "Do not retry now; tell the user."),
    "stopped": ("a person stopped this session", "Do not retry. End the task and tell the user."),
    "expired": ("the request expired", "Ask again if it is still needed."),
    "used": ("its approval has already been used", "Do not retry it."),
    "dry_run": ("it is held back by a dry run", "Do not retry it."),
    "pending": ("it is waiting for a person's approval", "Go on with other work for now."),
}


class Denied(PermissionError):
    """The tool did not run. `str(denied)` is written for the model."""

    stopped = False
    """Whether a person has stopped the call's session."""

    def __init__(
        self, outcome: Outcome, reason: str | None = None, request: Request | None = None
    ) -> None:
        why, advice = _ADVICE[outcome]
        subject = f"The call to {request.tool}" if request else "The call"
        detail = f" Reason: {reason.rstrip('.')}." if reason else ""
        super().__init__(f"{subject} did not run: {why}.{detail} {advice}")
        self.outcome = outcome
        self.reason = reason
        self.request = request

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome, self.reason, self.request), {"stopped": self.stopped}


class Pending(Denied):
    """The tool has not run yet. Its request stays open under `request.id`."""

    request: Request


class Refusal(Exception):
    """Ends a call unrun. The gate turns it into `Denied`, so `reason` must be safe to show."""

    def __init__(self, outcome: Outcome, reason: str | None = None) -> None:
        super().__init__(reason or outcome)
        self.outcome: Outcome = outcome
        self.reason = reason

    def denial(self, request: Request | None) -> Denied:
        return (Pending if self.outcome == "pending" else Denied)(
            self.outcome, self.reason, request
        )


class TimedOut(Refusal):
    """A deadline passed during a wait. It never approves: only a confirmer's `NoAnswer` can."""

    def __init__(self) -> None:
        super().__init__("timeout")


class Declined(Refusal):
    """A person said no."""

    def __init__(self, decision: Decision) -> None:
        super().__init__("rejected", decision.reason)
        self.decision = decision


class Outdated(Refusal):
    def __init__(self) -> None:
        super().__init__("changed", "what it would do is no longer what its preview showed")


class Suspension(Exception):
    """Ends a call unrun, in the way that its framework understands as "not yet".

    The caller gets `signal` raised if there is one, and otherwise gets `result` returned.
    """

    def __init__(self, *, signal: BaseException | None = None, result: Any = None) -> None:
        super().__init__("the call is suspended")
        self.signal, self.result = signal, result


class Suspended(Exception):
    """The gate's own way to end a call so. A `Suspension` that others raise to it is a failure."""

    def __init__(self, outcome: Literal["pending", "planned"], suspension: Suspension) -> None:
        self.outcome, self.suspension = outcome, suspension


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing one names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        # With `name=`, a traceback would go on to suggest some other package that is installed.
        raise ModuleNotFoundError(
            f"{error.name} is missing. Install the {extra} extra: pip install 'hitlguard[{extra}]'"
        ) from error
