"""Declares tools whose names are known only once a server lists them or a model calls them."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import Guard
from ..ext import DeclaredTool

Options = Mapping[str, Any]

MAX_TOOLS = 4096
"""How many tools are remembered, since a model or a server can keep making up names."""


def declare(
    guard: Guard, options: Options, name: str, description: str | None, schema: Any, server: Any
) -> DeclaredTool:
    """`server` is the name that a framework found. The `server` option comes before it."""
    own: Any = {**options, "server": options.get("server") or (server or "").strip() or None}
    return guard.declare(name, description=description or None, schema=schema, **own)


class Catalog[T]:
    """Tools that share their options. `make` is `declare`, or has the same parameters."""

    def __init__(self, make: Callable[..., T], guard: Guard, options: Options) -> None:
        # A mistake in the options should raise now, and not in the middle of a run.
        make(Guard(), options, "any", None, None, None)
        self._make, self.guard, self.options = make, guard, options
        self._kept: dict[str, tuple[object, T]] = {}

    def get(self, name: str, description: str | None, schema: Any, server: str | None = None) -> T:
        """The tool, which is declared anew only if its definition has changed."""
        definition, kept = (description, schema, server), self._kept.get(name)
        if kept is None or kept[0] != definition:
            if len(self._kept) >= MAX_TOOLS:
                self._kept.clear()
            made = self._make(self.guard, self.options, name, *definition)
            kept = self._kept[name] = definition, made
        return kept[1]

    def named(self, name: str, server: str | None) -> T:
        """The tool as it was last defined. One that never was has a gate too, but no schema."""
        kept = self._kept.get(name)
        return kept[1] if kept else self.get(name, None, None, server)
