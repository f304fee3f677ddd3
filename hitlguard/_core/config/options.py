"""The options of a tool and of a guard: their types, their defaults and their checks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from functools import partial
from keyword import iskeyword
from typing import Any, Literal, NamedTuple, TypedDict

from ..arguments.signature import check_takes, is_async
from ..asking.confirmer import AnyConfirmer, Confirmer, identity_of, to_confirmer
from ..base.clock import to_seconds
from ..base.errors import Denied
from ..base.records import Approvers, AuditEvent, Call, Request
from ..base.scopes import Session
from ..gate.ballot import may_answer
from ..gate.rules import Rule
from ..sessions.limits import Limits
from ..sessions.store import SessionStore
from ..sessions.totals import Total
from .policy import BasePolicy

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
    preview: Callable[..., Any] | None
    remember: bool | Collection[str]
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
    policy: BasePolicy | None
    limits: Limits
    session: Callable[[Call], Session | None] | None
    store: SessionStore | Confirmer | Literal["memory"] | None


_IRRECONCILABLE = {"tier", "rule", "on_timeout", "confirmer", "group", "server", "reason_parameter"}


def check_tool_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return _check(options, ToolOptions.__optional_keys__, "configure() or Guard()")


def check_guard_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return _check(options, GuardOptions.__optional_keys__, "requires_confirmation()")


def _check(options: Mapping[str, Any], allowed: frozenset[str], other: str) -> dict[str, Any]:
    for name in options:
        if name in _OPTIONS and name not in allowed:
            raise TypeError(f"{name} cannot be set here; pass it to {other}")
        if name not in allowed:
            close = get_close_matches(name, allowed, n=1)
            fix = f"did you mean {close[0]!r}?" if close else f"choose from {sorted(allowed)}"
            raise TypeError(f"unknown option {name!r}; {fix}")
    return {name: _OPTIONS[name].check(name, value) for name, value in options.items()}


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
        elif name == "remember":
            merged[name] = one and other and (one is True or other is True or one | other)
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


def _function(*parameters: str, may_be_async: bool = True) -> Callable[[str, Any], object]:
    def check(option: str, value: Any) -> object:
        if value is None:
            return None
        if not callable(value):
            raise TypeError(f"{option} must be a function, not {value!r}")
        if is_async(value) and not may_be_async:
            raise TypeError(f"{option} is never awaited; define it with def, not async def")
        check_takes(option, value, list(parameters))
        return value

    return check


_sync_function = partial(_function, may_be_async=False)


def _approvers(option: str, value: Any) -> object:
    if value is None or callable(value):
        return _sync_function("request", "name")(option, value)
    return _names(option, value)


def _preview(option: str, value: object) -> object:
    if value is not None and not callable(value):
        raise TypeError(f"preview must be a function that returns text or a Diff, not {value!r}")
    return value


def _remember(option: str, value: object) -> object:
    if not isinstance(value, bool) and not (value := _names(option, value)):
        raise ValueError("remember=[] would cover every call to the tool; name some parameters")
    return value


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
    return value if isinstance(value, str) else _function("denied")(option, value)


def _listeners(option: str, value: Any) -> tuple[object, ...]:
    if not isinstance(value, list | tuple | None) or not all(map(callable, value or ())):
        raise TypeError("audit must be a list of functions, such as audit=[events.append]")
    return tuple(_sync_function("event")("an audit listener", each) for each in value or ())


def _policy(option: str, value: object) -> object:
    if not isinstance(value, BasePolicy | None):
        raise TypeError("policy must be a Policy; for a file, use Policy.load(path)")
    return value


def _limits(option: str, value: object) -> object:
    if not isinstance(value, Limits):
        raise TypeError("limits must be a Limits, such as Limits(prompts=10)")
    return value


def _store(option: str, value: object) -> object:
    store = value.session_store if isinstance(value, Confirmer) else value
    if value is not None and store != "memory" and not isinstance(store, SessionStore):
        raise TypeError('store must be an ApprovalQueue, a SessionStore or "memory"')
    return store


class _Option(NamedTuple):
    check: Callable[[str, Any], object]
    """Returns the value in the form that is kept, or raises an error that names the fix."""
    default: object = None


_OPTIONS = {
    "tier": _Option(_tier),
    "rule": _Option(_rules),
    "impact": _Option(lambda option, value: value if callable(value) else _text(option, value)),
    "preview": _Option(_preview),
    "remember": _Option(_remember, False),
    "summary": _Option(_sync_function("result")),
    "name": _Option(_text),
    "group": _Option(_text),
    "server": _Option(_text),
    "secret": _Option(_names),
    "show": _Option(_names),
    "hide": _Option(_names),
    "reason_parameter": _Option(_identifier),
    "confirmer": _Option(lambda _, value: to_confirmer(value)),
    "timeout": _Option(
        lambda name, value: None if value is None else to_seconds(name, value), 300.0
    ),
    "on_timeout": _Option(_on_timeout, "deny"),
    "editable": _Option(
        lambda name, value: value if type(value) is bool else _names(name, value), False
    ),
    "approvers": _Option(_approvers),
    "approvals": _Option(_approvals, 1),
    "on_edit": _Option(_function("result", "changes")),
    "on_deny": _Option(_on_deny, "raise"),
    "audit": _Option(_listeners, ()),
    "notify": _Option(_function("event")),
    "policy": _Option(_policy),
    "limits": _Option(_limits, Limits()),
    "session": _Option(_sync_function("call")),
    "store": _Option(_store),
}
DEFAULTS: Mapping[str, Any] = {name: option.default for name, option in _OPTIONS.items()}
