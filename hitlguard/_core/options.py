"""The options of a tool and of a guard: their types, their defaults and their checks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from keyword import iskeyword
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .ask.question import AnyConfirmer, identity_of, to_confirmer
from .ask.votes import Approvers, may_answer
from .bind.signature import check_takes, is_async
from .classify.ledger import Limits
from .classify.rules import Rule
from .classify.sessions import Session
from .classify.totals import Total
from .clock import to_seconds
from .errors import Denied
from .records import AuditEvent, Call, Request

if TYPE_CHECKING:
    from .classify.policy import Policy

AnyRule = Callable[..., Any] | Rule | Total


class SharedOptions(TypedDict, total=False):
    """Options of a tool that a guard can also set, as the default for its tools."""

    confirmer: AnyConfirmer
    timeout: float | timedelta | None
    editable: bool | Collection[str]
    approvers: Collection[str] | Callable[[Request, str], bool] | None
    approvals: int
    on_edit: Callable[[Any, dict[str, Any]], Any] | None
    on_deny: Literal["raise", "return"] | type[BaseException] | Callable[[Denied], Any]


class ToolOptions(SharedOptions, total=False):
    tier: int
    rule: AnyRule | Sequence[AnyRule] | None
    impact: str | Callable[..., Any] | None
    summary: Callable[[Any], str] | None
    name: str | None
    group: str | None
    server: str | None
    secret: Collection[str]
    show: Collection[str]
    hide: Collection[str]
    reason_parameter: str | None
    on_timeout: Literal["deny", "approve"]


class GuardOptions(SharedOptions, total=False):
    audit: Sequence[Callable[[AuditEvent], object]] | None
    notify: Callable[[AuditEvent], object] | None
    policy: Policy | None
    limits: Limits
    session: Callable[[Call], Session | None] | None


DEFAULTS: Mapping[str, Any] = {
    "timeout": 300.0,
    "editable": False,
    "approvers": None,
    "approvals": 1,
    "on_edit": None,
    "on_deny": "raise",
    "on_timeout": "deny",
    "group": None,
    "impact": None,
}


_IRRECONCILABLE = {"tier", "rule", "on_timeout", "confirmer", "group", "server", "reason_parameter"}
# What each function is called with.
_CALLED_WITH = {
    "approvers": ["request", "name"],
    "on_edit": ["result", "changes"],
    "summary": ["result"],
    "on_deny": ["denied"],
    "notify": ["event"],
    "an audit listener": ["event"],
    "session": ["call"],
}


def check_tool_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return _check(options, ToolOptions.__optional_keys__, "configure() or Guard()")


def check_guard_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return _check(options, GuardOptions.__optional_keys__, "requires_confirmation()")


def _check(options: Mapping[str, Any], allowed: frozenset[str], other: str) -> dict[str, Any]:
    for name in options:
        if name in _CHECKS and name not in allowed:
            raise TypeError(f"{name} cannot be set here; pass it to {other}")
        if name not in allowed:
            close = get_close_matches(name, allowed, n=1)
            fix = f"did you mean {close[0]!r}?" if close else f"choose from {sorted(allowed)}"
            raise TypeError(f"unknown option {name!r}; {fix}")
    return {name: _CHECKS[name](name, value) for name, value in options.items()}


def stricter(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sets of checked options. Where both set approval terms, both must be met."""
    merged = {**second, **first}
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if one is None or other is None:
            merged[name] = other if one is None else one
        elif name == "timeout":
            merged[name] = min(one, other)
        elif name == "approvals":
            merged[name] = max(one, other)
        elif name == "approvers":
            merged[name] = _both(one, other)
        elif name == "editable":
            merged[name] = (
                other if one is True else one if other is True else one and other and one & other
            )
    return merged


def combined(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Add what `protect` was given to the options of a tool that is guarded already."""
    held = {"tier": 3, "rule": (), "on_timeout": "deny", **own}
    for name in sorted(held.keys() & given & _IRRECONCILABLE):
        if identity_of(given[name]) != identity_of(held[name]):
            raise ValueError(
                f"{own['name']} is already guarded, so protect cannot change its {name}; "
                "set that in its decorator, or leave the tool out of this call"
            )
    merged = stricter(own, given)
    for name in own.keys() & given & {"secret", "hide"}:
        merged[name] = own[name] | given[name]
    # Silence approves at the tool's own timeout, and at no other.
    if "on_timeout" in own and merged.get("timeout", ...) != own.get("timeout", ...):
        merged["on_timeout"] = "deny"
    return {**merged, "name": given.get("name") or own["name"]}


def _both(one: Approvers, other: Approvers) -> Approvers:
    if isinstance(one, frozenset) and isinstance(other, frozenset):
        return one & other
    if one is other:
        return one
    return lambda request, name: may_answer(one, request, name) and may_answer(other, request, name)


def _tier(option: str, value: object) -> object:
    if type(value) is not int or value not in (1, 2, 3):
        raise ValueError(f"tier must be 1 (record), 2 (notify) or 3 (ask), not {value!r}")
    return value


def _rules(option: str, value: Any) -> tuple[Rule | Total, ...]:
    if value is None:
        return ()
    rules = value if isinstance(value, list | tuple) else [value]
    if not rules:
        raise ValueError("an empty list of rules would exempt every call; leave rule out instead")
    return tuple(rule if isinstance(rule, Rule | Total) else Rule(rule) for rule in rules)


def _text(option: str, value: object) -> object:
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise TypeError(f"{option} must be a non-empty string, not {value!r}")
    return value


def _identifier(option: str, value: Any) -> object:
    if _text(option, value) and (not value.isidentifier() or iskeyword(value)):
        raise ValueError(f"{option} must be a valid parameter name, not {value!r}")
    return value


def _names(option: str, value: Any) -> frozenset[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option} must be a list of names, not {value!r}")
    return frozenset(names)


def _function(option: str, value: object) -> object:
    if value is not None and not callable(value):
        raise TypeError(f"{option} must be a function, not {value!r}")
    if value is not None:
        check_takes(option, value, _CALLED_WITH[option])
    return value


def _sync_function(option: str, value: Any) -> object:
    if callable(value) and is_async(value):
        raise TypeError(f"{option} is never awaited; define it with def, not async def")
    return _function(option, value)


def _approvers(option: str, value: Any) -> object:
    if value is None or callable(value):
        return _sync_function(option, value)
    return _names(option, value)


def _approvals(option: str, value: object) -> object:
    if type(value) is not int or value < 1:
        raise ValueError(f"approvals must be a whole number, 1 or above, not {value!r}")
    return value


def _on_timeout(option: str, value: object) -> object:
    if value not in ("deny", "approve"):
        raise ValueError(f"on_timeout must be 'deny' or 'approve', not {value!r}")
    return value


def _on_deny(option: str, value: object) -> object:
    if value not in ("raise", "return") and not callable(value):
        raise ValueError(
            f"on_deny must be 'raise', 'return', an exception class or a function, not {value!r}"
        )
    return value if isinstance(value, str) else _function(option, value)


def _listeners(option: str, value: Any) -> tuple[object, ...]:
    if not isinstance(value, list | tuple | None) or not all(map(callable, value or ())):
        raise TypeError("audit must be a list of functions, such as audit=[events.append]")
    return tuple(_sync_function("an audit listener", listener) for listener in value or ())


def _policy(option: str, value: object) -> object:
    from .classify.policy import Policy

    if not isinstance(value, Policy | None):
        raise TypeError("policy must be a Policy; for a file, use Policy.load(path)")
    return value


def _limits(option: str, value: object) -> object:
    if not isinstance(value, Limits):
        raise TypeError("limits must be a Limits, such as Limits(prompts=10)")
    return value


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "tier": _tier,
    "rule": _rules,
    "impact": lambda option, value: value if callable(value) else _text(option, value),
    "summary": _sync_function,
    "name": _text,
    "group": _text,
    "server": _text,
    "secret": _names,
    "show": _names,
    "hide": _names,
    "reason_parameter": _identifier,
    "confirmer": lambda _, value: to_confirmer(value),
    "timeout": lambda option, value: None if value is None else to_seconds(option, value),
    "on_timeout": _on_timeout,
    "editable": lambda option, value: value if isinstance(value, bool) else _names(option, value),
    "approvers": _approvers,
    "approvals": _approvals,
    "on_edit": _function,
    "on_deny": _on_deny,
    "audit": _listeners,
    "notify": _function,
    "policy": _policy,
    "limits": _limits,
    "session": _sync_function,
}
