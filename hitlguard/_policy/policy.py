"""A policy: tiers and approval terms for tools, by name."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import translate
from functools import reduce
from typing import Any

from .._core.arguments.identity import key_of
from .._core.base.text import fold
from .._core.config.options import stricter
from .._core.config.policy import BasePolicy, Ruling
from .._core.gate.rules import Rule
from .names import (
    WILDCARD,
    full_names,
    is_glob,
    letters,
    near_names,
    snake_case,
    snake_case_glob,
    split_server,
)
from .typos import TypoWatch

_TERMS = {"timeout", "approvers", "approvals", "editable", "remember"}


class Policy(BasePolicy):
    """Sets a floor under each tool's tier. Only a promotion lowers a tier.

    `tools` maps names or globs, alone or as `server/tool`, to entries such as `{"tier": 2}`. An
    entry's `unless` lists the arguments with which a call is exempt from that entry. An entry also
    raises, but never lowers, a near match: its name in another spelling or after a server's prefix.
    A tool whose name holds one of the `keywords` is tier 3. An entry with a tool's exact name beats
    both. Each of `rules` takes `call`, and raises a matching call to tier 3. `default_tier` is for
    the unlisted tools of `protect` and `check`. A mistake raises a `ValueError` with the place and
    the likely fix.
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
        self._adopt(document, rules, "policy", "")

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, rules: Sequence[Rule | Callable[..., Any]] = ()
    ) -> Policy:
        """Read a TOML, YAML or JSON file of at most 1 MiB. Rules are code, so they go here."""
        from .files import read

        policy = cls.__new__(cls)
        policy._adopt(read(path), rules, os.fspath(path), os.path.dirname(path))
        return policy

    def _adopt(
        self, document: object, rules: Sequence[Rule | Callable[..., Any]], source: str, folder: str
    ) -> None:
        # Imported late, because building the schema would slow every `import hitlguard`.
        from .schema import validate
        from .unless import Unless

        if not isinstance(rules, list | tuple):
            raise TypeError("rules must be a list, such as [Rule(lambda call: ...)]")
        valid = validate(document, source, folder)
        self.default_tier = valid.default_tier
        self.rules = tuple(rule if isinstance(rule, Rule) else Rule(rule) for rule in rules)
        named = [getattr(rule.when, "__qualname__", None) for rule in self.rules]
        self.digest = key_of(json.dumps([valid.model_dump(), named], default=_in_any_process))
        self.keywords = valid.keywords
        self._keywords = [(fold(word), snake_case(word), word) for word in valid.keywords]
        self._entries = valid.tools
        self._unless = {
            key: Unless(key, entry.ceiling, {name: c.given() for name, c in entry.unless.items()})
            for key, entry in valid.tools.items()
            if entry.unless
        }
        self._exact = {fold(name): name for name in valid.tools if not is_glob(name)}
        self._globs = {name: _matcher(fold(name)) for name in valid.tools if is_glob(name)}
        # An entry of tier 1 can raise nothing, so it has no near matches.
        self._near: dict[str, list[str]] = {}
        for name in self._exact.values():
            if valid.tools[name].ceiling > 1:
                self._near.setdefault(letters(name), []).append(name)
        self._near_globs = {
            glob: _matcher(snake_case_glob(glob))
            for glob in self._globs
            if valid.tools[glob].ceiling > 1
        }
        latest_last = sorted(valid.promotions, key=lambda promotion: promotion.until)
        self._promotions = {fold(promotion.tool): promotion for promotion in latest_last}

    def ruling(self, *names: str, server: str | None = None) -> Ruling:
        """What applies to a tool that goes by all of these names, the first of them today."""
        direct = list(dict.fromkeys(k for n in names for k in self._direct_matches(n, server)))
        near = [key for name in names for key in self._near_matches(name, server)]
        words = [word for name in names for word in self._keywords_in(name, server)]
        tiers = [(self._entries[key].floor, f"policy entry {key!r}") for key in direct]
        tiers += [(3, f"policy keyword {word!r}") for word in words]
        is_listed = bool(tiers)
        # A near match never exempts: it may be another tool, whose arguments mean something else.
        tiers += [(self._entries[k].ceiling, f"near match of policy entry {k!r}") for k in near]
        tier, why = max(tiers, key=lambda found: found[0]) if tiers else (None, "")
        options, near_options = self._options_of(direct), self._options_of(near)
        if "group" in near_options:
            options.setdefault("group", near_options["group"])
        limits = {name: near_options[name] for name in _TERMS & near_options.keys()}
        exact = [self._entries[key] for key in _named(self._exact, names[0], server)]
        return Ruling(
            tier,
            why,
            is_listed,
            options,
            limits,
            parameters=[named for entry in exact for named in entry.parameters()],
            promotion=next(iter(_named(self._promotions, names[0], server)), None),
            unless=[self._unless[key] for key in direct if key in self._unless],
        )

    def names(self) -> list[str]:
        """The names and globs in the entries and promotions."""
        promoted = [p.tool for key, p in self._promotions.items() if key not in self._exact]
        return [*self._exact.values(), *self._globs, *promoted]

    def matching(self, tool: str, server: str | None = None) -> list[str]:
        """Those of `names()` that apply to a tool."""
        promoted = [promotion.tool for promotion in _named(self._promotions, tool, server)]
        return [*self._direct_matches(tool, server), *self._near_matches(tool, server), *promoted]

    def unmatched(self, tools: Sequence[tuple[str, str | None]]) -> list[str]:
        """The probable typos: names that fit none of `tools`, each a name and a server."""
        used = {name for tool, server in tools for name in self.matching(tool, server)}
        # `policy check` gives each glob as a name, and `[ab]*` does not match its own text.
        used.update(f"{server}/{tool}" if server else tool for tool, server in tools)
        return [name for name in self.names() if name not in used]

    def watch_typos(self, alert: Callable[[str, str], None]) -> Callable[[str, str | None], None]:
        return TypoWatch(self.names(), self.matching, alert).see

    def overridden(self) -> list[tuple[str, str]]:
        """Each entry whose tier or `unless` never applies, with a stricter one that covers it."""
        found = []
        for name, entry in self._entries.items():
            least = entry.ceiling if entry.unless else entry.ceiling + 1
            # Only a `*` is sure to cover whatever another glob's wildcard stands for.
            keys = [
                key
                for key in self._direct_matches(*split_server(WILDCARD.sub("\0", name)))
                if self._entries[key].floor >= least
                and not (is_glob(name) and is_glob(key.replace("*", "")))
            ]
            found += [(name, key) for key in keys[:1]]
        return found

    def _direct_matches(self, tool: str, server: str | None) -> list[str]:
        name, full = full_names(tool, server)
        return _named(self._exact, tool, server) + [
            glob
            for glob, matches in self._globs.items()
            if (full and matches(full) if "/" in glob else matches(name))
        ]

    def _near_matches(self, tool: str, server: str | None) -> list[str]:
        if full_names(tool, server)[0] in self._exact:
            return []
        names = near_names(tool, server)
        found = [key for name in names for key in self._near.get(letters(name), ())]
        found += [glob for glob, matches in self._near_globs.items() if any(map(matches, names))]
        direct = self._direct_matches(tool, server) if found else []
        return [key for key in found if key not in direct]

    def _keywords_in(self, tool: str, server: str | None) -> list[str]:
        name, words = fold(tool), snake_case(tool)
        if _named(self._exact, tool, server):
            return []
        return [word for key, snake, word in self._keywords if key in name or snake in words]

    def _options_of(self, keys: list[str]) -> dict[str, Any]:
        return reduce(stricter, (self._entries[key].options for key in keys), {})


def _named[T](by_name: Mapping[str, T], tool: str, server: str | None) -> list[T]:
    """What is listed under the tool's exact name, with its server and without."""
    names = dict.fromkeys(reversed(full_names(tool, server)))
    return [by_name[name] for name in names if name and name in by_name]


def _matcher(glob: str) -> Callable[[str], object]:
    return re.compile(translate(glob)).match


def _in_any_process(value: object) -> object:
    # The order of a set differs from one process to the next.
    return sorted(map(str, value)) if isinstance(value, frozenset | set) else str(value)
