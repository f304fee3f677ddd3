"""Combines a tool's options with its guard's and the policy's, and refuses what cannot work."""

from collections.abc import Mapping
from typing import Any

from ..arguments.signature import is_async
from ..audit.listeners import Listeners
from ..audit.telemetry import ToolSignals
from ..gate.call import Settings
from ..gate.rules import FittedRule, Rule
from ..sessions.totals import Total
from ..sessions.tracker import MAX_WAIT_SECONDS, SessionTracker
from ..tools.impact import fit_impact
from ..tools.readers import Reader
from ..tools.tool import Tool, check_names
from .options import DEFAULTS, stricter
from .policy import BasePolicy, Ruling
from .workers import PolicyOrigin

_NO_RULING = Ruling()


class Setup:
    """A guard's configuration at one moment. `forced` options beat those of its tools."""

    def __init__(
        self,
        options: Mapping[str, Any],
        forced: Mapping[str, Any],
        sessions: SessionTracker,
        origin: PolicyOrigin,
    ) -> None:
        self.options = options = {**DEFAULTS, **options, **forced}
        self.forced, self.sessions, self.origin = forced, sessions, origin
        self.listeners = Listeners(options["audit"], options["notify"])
        self.policy: BasePolicy | None = options["policy"]
        self.has_sought_typos = False
        self.see_tool = self.policy and self.policy.watch_typos(self.listeners.alert)
        rules = self.policy.rules if self.policy else ()
        self.rules = tuple(FittedRule(rule, None, from_policy=True) for rule in rules)
        for rule in self.rules:
            if rule.parameters:
                raise ValueError(
                    f"a policy's rule sees every tool, so it takes call, not {rule.parameters[0]}"
                )
        _check_terms("the guard", options)


def resolve(tool: Tool, setup: Setup) -> Settings:
    ruling = setup.policy.ruling(*tool.names, server=tool.server) if setup.policy else _NO_RULING
    for key, parameter in ruling.parameters:
        # Conditions also see what `**kwargs` catches.
        if not (key == "unless" and tool.binder and tool.binder.extras):
            check_names(f"the policy's {key} for {tool.name}", [parameter], tool.binder)
    options = {**setup.options, **stricter(tool.options, ruling.options)}
    options = {**stricter(options, ruling.limits), **setup.forced}
    _check_terms(tool.name, options)
    if isinstance(options["remember"], frozenset):
        check_names("remember", options["remember"], tool.binder)
    if tool.function is not None and not tool.is_async:
        _refuse_async(tool, options)
    # Silence approves at the tool's own timeout. A policy that shortens it must not hasten a run.
    own_timeout = tool.options.get("timeout", setup.options["timeout"])
    is_hurried = options["timeout"] != own_timeout and (
        own_timeout is None or options["timeout"] < own_timeout
    )
    tier, why = _declared_tier(tool, setup.policy, ruling)
    rules = tool.options.get("rule", ())
    base_tier = 1 if rules else tier
    if ruling.tier is not None and ruling.tier >= base_tier:
        base_tier = ruling.tier
        if base_tier >= tier:
            tier, why = base_tier, ruling.why
    # A condition can only raise a call, so it lowers nothing that a decorator or entry requires.
    unless = [each for each in ruling.unless if each.tier > base_tier]
    tier = max([tier, *(each.tier for each in unless)])
    groups = sorted({tool.options.get("group"), ruling.options.get("group")} - {None}, key=str)
    totals = tuple(rule for rule in rules if isinstance(rule, Total))
    for total in totals:
        check_names("Total", [total.parameter], tool.binder)
        total.attach(tool.options.get("group") or tool.name)
    conditions = [FittedRule(rule, tool.binder) for rule in rules if isinstance(rule, Rule)]
    return Settings(
        tier=tier,
        base_tier=base_tier,
        why=why,
        totals=totals,
        rules=(*conditions, *unless, *setup.rules),
        promotion=ruling.promotion if tier == 3 else None,
        groups=tuple(map(str, groups)),
        scopes=(*(f"tool:{name}" for name in tool.names), *(f"group:{g}" for g in groups)),
        impact=None if options["impact"] is None else fit_impact(options["impact"], tool.binder),
        preview=options["preview"] and Reader("preview", options["preview"], tool.binder).read,
        remember=options["remember"],
        confirmer=options["confirmer"],
        timeout=options["timeout"],
        store_timeout=min((options["timeout"] or MAX_WAIT_SECONDS) + 1, MAX_WAIT_SECONDS),
        on_timeout="deny" if is_hurried else options["on_timeout"],
        editable=options["editable"],
        approvers=options["approvers"],
        approvals=options["approvals"],
        on_edit=options["on_edit"],
        on_deny=options["on_deny"],
        find_session=options["session"],
        check_process=setup.origin.check,
        sessions=setup.sessions,
        listeners=setup.listeners.beside(options["confirmer"].prompt_stream),
        signals=ToolSignals(tool.name, tool.server),
    )


def _declared_tier(tool: Tool, policy: BasePolicy | None, ruling: Ruling) -> tuple[int, str]:
    if "tier" in tool.options or tool.options.get("rule") or not tool.follows_default_tier:
        tier = tool.options.get("tier", 3)
        return tier, f"declared tier {tier}"
    if ruling.is_listed and ruling.tier is not None:
        return ruling.tier, ruling.why
    tier = policy.default_tier if policy else 3
    return tier, f"not listed in a policy, so it gets the default tier, {tier}"


def _refuse_async(tool: Tool, options: Mapping[str, Any]) -> None:
    functions = [("rule", rule.when) for rule in options["rule"] or () if isinstance(rule, Rule)]
    functions += [(name, options[name]) for name in ("impact", "preview", "on_edit", "on_deny")]
    for option, function in functions:
        if callable(function) and is_async(function):
            raise TypeError(f"{tool.name} is not async, so its {option} cannot be async")


def _check_terms(subject: str, options: Mapping[str, Any]) -> None:
    approvals, approvers = options["approvals"], options["approvers"]
    if options["on_timeout"] == "approve" and approvals > 1:
        raise ValueError(
            f"{subject} needs {approvals} approvals, which on_timeout='approve' would skip; "
            "remove one of the two options"
        )
    if isinstance(approvers, frozenset) and len(approvers) < approvals:
        raise ValueError(
            f"{subject} needs {approvals} approval(s) but has {len(approvers)} approver(s); "
            "name more approvers"
        )
