"""Explains which tier each tool has, and why."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ..arguments.masked_fields import masked_fields
from ..base.text import visible
from ..gate.call import GuardedTool
from .resolve import Setup


class ToolTier(NamedTuple):
    tool: str
    tier: int
    why: str


class Description(list[ToolTier]):
    """Each tool's tier and why, and the policy entries that match no tool. Prints as a table."""

    def __init__(self, rows: Sequence[tuple[str, ToolTier]], unmatched: list[str]) -> None:
        """Each row comes after the name that a policy would give it: `tool` or `server/tool`."""
        super().__init__(row for _, row in rows)
        self._keys = {id(row): key for key, row in rows}
        self.unmatched = unmatched

    def __str__(self) -> str:
        rows = [("TOOL", "TIER", "WHY")]
        rows += [(visible(self._key(row)), str(row.tier), visible(row.why)) for row in self]
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{name:<{width}}  {tier:<4}  {why}" for name, tier, why in rows]
        return "\n".join(lines + [visible(warning) for warning in self.warnings()])

    def warnings(self) -> list[str]:
        names = [self._key(row) for row in self]
        # Looking for a near name costs time for each pair, so only the first few get one.
        close = {entry: get_close_matches(entry, names, n=1) for entry in self.unmatched[:10]}
        return [
            f"the policy entry {entry!r} matches no tool"
            + "".join(f"; did you mean {name!r}?" for name in close.get(entry, ()))
            for entry in self.unmatched
        ]

    def _key(self, row: ToolTier) -> str:
        return self._keys.get(id(row), row.tool)


def describe(tools: Sequence[GuardedTool], setup: Setup) -> Description:
    rows = set()
    for tool in tools:
        settings = tool.settings
        tier, why = settings.tier, _why(tool, setup)
        if promotion := settings.promotion:
            if promotion.is_active():
                tier, why = 2, f"{why}; promoted by {promotion.by} until {promotion.until}"
            else:
                why += f"; its promotion ended on {promotion.until}"
        if setup.rules and settings.base_tier < 3:
            why += "; the policy's rules can raise a call to tier 3"
        if names := _masked_by_name(tool):
            why += f"; masked by name alone, unless in show: {', '.join(names)}"
        key = f"{tool.server}/{tool.name}" if tool.server else tool.name
        rows.add((key, ToolTier(tool.name, tier, why)))
    known = [(name, tool.server) for tool in tools for name in tool.names]
    unmatched = setup.policy.unmatched(known) if setup.policy else []
    return Description(sorted(rows), unmatched)


def _why(tool: GuardedTool, setup: Setup) -> str:
    settings = tool.settings
    why, base_tier = settings.why, settings.base_tier
    unless = setup.policy.ruling(*tool.names, server=tool.server).unless if setup.policy else ()
    raisers = [f"tier {u.tier} by {u.why} unless {u}" for u in unless if u.tier > base_tier]
    if tool.options.get("rule") and base_tier < settings.tier:
        why = f"{'; '.join([*raisers, why])} when a rule matches, otherwise tier {base_tier}"
    elif raisers:
        why = "; ".join(
            [*raisers, f"otherwise tier {base_tier}" + (f" ({why})" if base_tier > 1 else "")]
        )
    idle = [f"the conditions of {u.why} exempt nothing" for u in unless if u.tier <= base_tier]
    return "; ".join([why, *idle])


def _masked_by_name(tool: GuardedTool) -> list[str]:
    names = []
    for name, treatment in tool.treatments.items():
        if treatment == "credential":
            names.append(name)
        elif treatment == "plain" and tool.binder:
            names += masked_fields(tool.binder.annotation(name))
    return list(dict.fromkeys(names))
