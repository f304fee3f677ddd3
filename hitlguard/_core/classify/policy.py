"""A policy: tiers and approval terms for tools, by name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import translate
from typing import TYPE_CHECKING, Any, NamedTuple

from ..options import stricter
from ..text import fold
from .rules import Rule

if TYPE_CHECKING:
    from .policy_schema import Promotion


class Ruling(NamedTuple):
    """What a policy says about one tool. `tier` is None if it does not list the tool."""

    tier: int | None = None
    why: str = ""
    options: Mapping[str, Any] = {}
    exact_editable: Iterable[str] = ()
    promotion: Promotion | None = None


class Policy:
    """Sets a floor under each tool's tier. Only a promotion lowers a tier.

    `tools` maps names or globs to entries such as `{"hitl": True}` or `{"tier": 2}`. A tool whose
    name holds one of the `keywords` is tier 3, unless an entry names it exactly. Each of `rules`
    takes `call`, and raises a matching call to tier 3. `default_tier` is for the unlisted tools of
    `protect` and `check`. A mistake raises a `ValueError` with the place and the likely fix.
    """

    def __init__(
        self,
        *,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        keywords: Iterable[str] = (),
        rules: Sequence[Rule | Callable[..., Any]] = (),
        promotions: Sequence[Mapping[str, Any]] = (),
        default_tier: int = 3,
    ) -> None:
        document = {
            "tools": {} if tools is None else tools,
            "keywords": keywords,
            "promotions": promotions,
            "default_tier": default_tier,
        }
        self._adopt(document, rules, "policy")

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, rules: Sequence[Rule | Callable[..., Any]] = ()
    ) -> Policy:
        """Read a TOML, YAML or JSON file of at most 1 MiB. Rules are code, so they go here."""
        from .policy_file import read

        policy = cls.__new__(cls)
        policy._adopt(read(path), rules, os.fspath(path))
        return policy

    def _adopt(
        self, document: object, rules: Sequence[Rule | Callable[..., Any]], source: str
    ) -> None:
        # Imported late, because building the schema would slow every `import hitlguard`.
        from .policy_schema import validate

        if not isinstance(rules, list | tuple):
            raise TypeError("rules must be a list, such as [Rule(lambda call: ...)]")
        valid = validate(document, source)
        self.default_tier = valid.default_tier
        self.rules = tuple(rule if isinstance(rule, Rule) else Rule(rule) for rule in rules)
        self.keywords = valid.keywords
        self._keywords = [(fold(keyword), keyword) for keyword in valid.keywords]
        self._exact = {fold(n): (n, entry) for n, entry in valid.tools.items() if not _is_glob(n)}
        self._globs = [
            (re.compile(translate(fold(name))).match, name, entry)
            for name, entry in valid.tools.items()
            if _is_glob(name)
        ]
        latest_last = sorted(valid.promotions, key=lambda promotion: promotion.until)
        self._promotions = {fold(promotion.tool): promotion for promotion in latest_last}

    def ruling(self, *names: str) -> Ruling:
        """What applies to a tool that goes by all of these names, the first of them today."""
        entries, tiers = [], []
        for name in map(fold, names):
            exact = self._exact.get(name)
            entries += [exact] if exact else []
            entries += [(glob, entry) for matches, glob, entry in self._globs if matches(name)]
            if not exact:
                tiers += [(3, f"policy keyword {w!r}") for key, w in self._keywords if key in name]
        tiers[:0] = [(entry.floor, f"policy entry {key!r}") for key, entry in entries]
        tier, why = max(tiers, key=lambda found: found[0]) if tiers else (None, "")
        options: Mapping[str, Any] = {}
        for _, entry in entries:
            options = stricter(options, entry.options)
        name = fold(names[0])
        editable = self._exact[name][1].editable if name in self._exact else None
        named = editable if isinstance(editable, frozenset) else ()
        return Ruling(tier, why, options, named, self._promotions.get(name))

    def names(self) -> list[str]:
        """The names and globs in the entries and promotions."""
        names = [name for name, _ in self._exact.values()] + [name for _, name, _ in self._globs]
        promoted = [p.tool for key, p in self._promotions.items() if key not in self._exact]
        return names + promoted

    def unmatched(self, tools: Iterable[str]) -> list[str]:
        """The entries and promotions that fit none of `tools`, and so are probably typos."""
        known = {fold(tool) for tool in tools}
        used = {glob for matches, glob, _ in self._globs if any(map(matches, known))}
        return [name for name in self.names() if name not in used and fold(name) not in known]


def _is_glob(name: str) -> bool:
    return any(char in name for char in "*?[")
