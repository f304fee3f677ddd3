"""What is remembered about a session or a user, as plain data, and every change to it. No I/O.

No function alters the state that it is given, so a store may run a change again.

A scope names the calls that a rejection casts doubt on: `tool:NAME` or `group:NAME`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from ..base.records import Decision, Request

RECENT_SECONDS = 600
GRANT_SECONDS = 3600
EVERY_TOOL = "*"
"""The scope of a stop, outside the session that was stopped."""
FOR_EVER = 1e15

_SHOWN_REJECTIONS = 20
_MAX_ORIGINS = 50
_SLOTS_PER_WINDOW = 100

Slots = dict[str, list[Any]]
"""The parts of a sum. Each is the time at which it lapses, and its amount."""


class Grant(TypedDict):
    request: str
    by: list[str]
    scopes: list[str]
    at: float
    until: float


class SessionState(TypedDict, total=False):
    """Times are seconds since 1970."""

    stopped: bool
    rejected_scopes: dict[str, float]
    """When each scope was last rejected."""
    rejected_calls: dict[str, dict[str, list[Any]]]
    """By call key and then by identity, the time and the approver's reason."""
    denied_before: dict[str, dict[str, Any]]
    """By request id, the latest rejections as the next approver sees them."""
    forgotten: list[str]
    """The ids of stored requests whose no was forgotten. The store that holds them lists them."""
    recent: dict[str, dict[str, float]]
    """For a user or for anyone: by scope and then by session, until when calls must ask."""
    grants: dict[str, dict[str, Grant]]
    """By call key and then by identity, what may run unasked."""
    restored: dict[str, Grant]
    """By a tool's full name, the answer that gave it its rule back after a rejection."""
    totals: dict[str, Slots]
    prompts: Slots
    floods: int
    """How many requests in a row were refused for being past the limit on prompts."""
    keep_until: float
    """Before this time, a store may not drop the state for being idle."""


States = dict[str, SessionState]


class Rejected(NamedTuple):
    """A call that a person may turn down, with all that is needed to remember that they did."""

    request_id: str
    tool: str
    arguments: dict[str, Any]
    scopes: list[str]
    key: str | None = None
    """With `identity`, it makes the same call a `repeat`."""
    identity: str | None = None


def with_rejection(
    state: SessionState, call: Rejected, by: str | None, reason: str | None, stop: bool, now: float
) -> SessionState:
    shown = {"tool": call.tool, "arguments": call.arguments, "by": by, "reason": reason}
    denied = {**state.get("denied_before", {}), call.request_id: {**shown, "at": now}}
    new: SessionState = {
        **state,
        "rejected_scopes": {**state.get("rejected_scopes", {}), **dict.fromkeys(call.scopes, now)},
        "denied_before": dict(_oldest_first(denied)[-_SHOWN_REJECTIONS:]),
    }
    if call.key and call.identity:
        calls = state.get("rejected_calls", {})
        same_key = {**calls.get(call.key, {}), call.identity: [now, reason]}
        new["rejected_calls"] = {**calls, call.key: same_key}
    return (
        with_stop(new) if stop else _with_grants(new, lambda g: not {*g["scopes"]} & {*call.scopes})
    )


def is_forgotten(state: SessionState, request_id: str) -> bool:
    """Whether to hear this no again would undo `forget_denials`. A step goes with its plan."""
    return request_id.partition(".")[0] in state.get("forgotten", ())


def with_stop(state: SessionState) -> SessionState:
    return _with_grants({**state, "stopped": True}, lambda grant: False)


def new_grant(request: Request, yes: Decision, scopes: Iterable[str], now: float) -> Grant:
    # As of the request, so that it does not outrank a rejection that the approver never saw.
    at, until = request.created_at.timestamp(), now + GRANT_SECONDS
    return Grant(request=request.id, by=list(yes.names), scopes=list(scopes), at=at, until=until)


def with_grant(
    state: SessionState, key: tuple[str, str] | str, grant: Grant, now: float
) -> SessionState:
    """Allow the calls with this key and identity. With a tool's name, restore its rule."""
    if state.get("stopped"):
        return state
    if isinstance(key, str):
        restoration: Grant = {**grant, "until": FOR_EVER}
        return {**state, "restored": {**state.get("restored", {}), key: restoration}}
    grants = _with_grants(state, lambda other: other["until"] > now).get("grants", {})
    return {**state, "grants": {**grants, key[0]: {**grants.get(key[0], {}), key[1]: grant}}}


def grants_in(state: SessionState, keep: Callable[[Grant], bool]) -> dict[str, dict[str, Grant]]:
    return {
        key: kept
        for key, alike in state.get("grants", {}).items()
        if (kept := {identity: grant for identity, grant in alike.items() if keep(grant)})
    }


def _with_grants(state: SessionState, keep: Callable[[Grant], bool]) -> SessionState:
    if "grants" not in state and "restored" not in state:
        return state
    restored = {scope: each for scope, each in state.get("restored", {}).items() if keep(each)}
    return {**state, "grants": grants_in(state, keep), "restored": restored}


def shown_rejections(state: SessionState, since: float) -> list[dict[str, Any]]:
    return [each for _, each in _oldest_first(state.get("denied_before", {})) if each["at"] > since]


def _oldest_first(denied: Mapping[str, dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    # A store need not keep the order of keys.
    return sorted(denied.items(), key=lambda item: item[1]["at"])


def with_recent(
    state: SessionState, origin: str, scopes: Iterable[str], now: float
) -> SessionState:
    """Make calls in these scopes ask for a while, after a rejection in the session `origin`."""
    until = now + RECENT_SECONDS
    recent = {
        scope: origins
        for scope, origins in state.get("recent", {}).items()
        if max(origins.values(), default=0) > now
    }
    for scope in scopes:
        origins = {key: time for key, time in recent.get(scope, {}).items() if time > now}
        # Past the bound the origin is not kept, so its rejection can only lapse.
        origins[origin if len(origins) < _MAX_ORIGINS else ""] = until
        recent[scope] = origins
    return _kept({**state, "recent": recent}, until)


def latest_elsewhere(
    state: SessionState, scopes: Iterable[str], own: str | None, now: float
) -> float:
    """When another session last had one of these scopes rejected, or 0 if that is not recent."""
    recent = state.get("recent", {})
    ends = [end for s in scopes for origin, end in recent.get(s, {}).items() if origin != own]
    return max(ends) - RECENT_SECONDS if ends and max(ends) > now else 0


def without_rejections(state: SessionState, origin: str) -> SessionState:
    """Forget the rejections and the stop of the session `origin`, in its state or its user's."""
    new = state.copy()
    new.pop("stopped", None)
    new.pop("rejected_scopes", None)
    new.pop("rejected_calls", None)
    new.pop("denied_before", None)
    if "recent" in state:
        new["recent"] = {
            scope: {key: until for key, until in origins.items() if key != origin}
            for scope, origins in state["recent"].items()
        }
    return new


class Share(NamedTuple):
    """An amount in one slot of one total."""

    key: str
    total: str
    slot: str
    until: float
    amount: int
    lasts: bool
    """Whether the total must outlast an idle session."""


def slot_at(now: float, window: float | None) -> tuple[str, float]:
    """The slot for an amount that is added now, and when it lapses.

    Amounts that are close in time share a slot, so a window's sum has a bounded size. They lapse
    with the latest of them, at most a hundredth of the window late.
    """
    if window is None:
        return "", FOR_EVER
    return str(int(now / window * _SLOTS_PER_WINDOW)), now + window


def with_share(
    state: SessionState, share: Share, now: float, replacing: str | None = None
) -> SessionState:
    """Add an amount, which may be negative. `replacing` drops the slot of that open request."""
    totals = state.get("totals", {})
    slots = _added(totals.get(share.total, {}), share.slot, share.until, share.amount, now)
    if replacing:
        slots.pop(replacing, None)
    new: SessionState = {**state, "totals": {**totals, share.total: slots}}
    return _kept(new, share.until) if share.lasts else new


def without_request(state: SessionState, request_id: str) -> SessionState:
    """Stop counting the amounts of a stored request that will not run."""
    totals = state.get("totals", {})
    if not any(request_id in slots for slots in totals.values()):
        return state
    rest = {
        name: {slot: part for slot, part in slots.items() if slot != request_id}
        for name, slots in totals.items()
    }
    return {**state, "totals": rest}


def with_prompt(state: SessionState, limit: int, window: float, now: float) -> SessionState:
    """Count a prompt, or count a flood if the session has had its share."""
    slots = state.get("prompts", {})
    if sum_of(slots, now) >= limit:
        return {**state, "floods": state.get("floods", 0) + 1}
    return {**state, "floods": 0, "prompts": _added(slots, *slot_at(now, window), 1, now)}


def sum_of(slots: Slots, now: float) -> int:
    return sum(amount for until, amount in slots.values() if until > now)


def _added(slots: Slots, slot: str, until: float, amount: int, now: float) -> Slots:
    live = {name: part for name, part in slots.items() if part[0] > now}
    latest, so_far = live.pop(slot, (until, 0))
    if so_far + amount > 0:
        live[slot] = [max(latest, until), so_far + amount]
    return live


def _kept(state: SessionState, until: float) -> SessionState:
    return {**state, "keep_until": max(until, state.get("keep_until", 0))}


def merged(older: Any, newer: Any) -> Any:
    """Two stores' states for one key, as one. Where both have a value, the newer one's counts."""
    if not (isinstance(older, dict) and isinstance(newer, dict)):
        return newer
    return {**older, **{key: merged(older.get(key), value) for key, value in newer.items()}}
