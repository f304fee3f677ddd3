"""The Guard: holds a configuration, and applies it to tools."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any, ClassVar, Unpack, overload
from weakref import WeakSet

from .asking.confirmer import Confirmer
from .base.text import visible
from .config.describe import Description, describe
from .config.options import (
    GuardOptions,
    ToolOptions,
    check_guard_options,
    check_tool_options,
    combined,
)
from .config.resolve import Setup, resolve
from .config.workers import PolicyOrigin
from .gate.call import GuardedTool
from .running.declared import DeclaredTool
from .running.wrapper import refuse_misplaced, tool_beneath, tool_of, wrap
from .sessions.store import SessionStore
from .sessions.tracker import SessionTracker
from .tools.placement import adapter_for, refuse_unknown
from .waiting.threads import ForkSafeLock

decorated: defaultdict[str, WeakSet[GuardedTool]] = defaultdict(WeakSet)
"""Every live tool that has a function, by name. A stored request can run nothing else."""
_declared: WeakSet[GuardedTool] = WeakSet()

# The model chooses the names that `check` gets, so only so many are remembered.
_MAX_CHECKED = 1024
_lock = ForkSafeLock()


class Guard:
    """An independent configuration, with its own sessions. See the reference for the options."""

    default_confirmer: ClassVar[Confirmer]
    _all: ClassVar[WeakSet[Guard]] = WeakSet()
    _forced: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        self._options: Mapping[str, Any] = {"confirmer": self.default_confirmer}
        self._sessions, self._origin = SessionTracker(), PolicyOrigin()
        self._tools_store: SessionStore | None = None
        self._tools: WeakSet[GuardedTool] = WeakSet()
        with _lock:
            self.configure(**options)
            self._all.add(self)

    def configure(self, **options: Unpack[GuardOptions]) -> None:
        """Change the given options, for tools decorated before or after.

        If they do not fit one of the tools, this raises and nothing changes.
        """
        with _lock:
            merged = {**self._options, **check_guard_options(options)}
            setup = Setup(merged, self._forced, self._sessions, self._origin)
            resolved = [(tool, resolve(tool, setup)) for tool in self._tools]
            self._options, self._setup = merged, setup
            self._checked: dict[object, tuple[GuardedTool, DeclaredTool]] = {}
            self._choose_store()
            for tool, settings in resolved:
                tool.settings = settings
            if policy := options.get("policy"):
                self._origin.note(policy.digest)

    @overload
    def requires_confirmation[**P, R](
        self, function: Callable[P, R], /, **options: Unpack[ToolOptions]
    ) -> Callable[P, R]: ...
    @overload
    def requires_confirmation[**P, R](
        self, /, **options: Unpack[ToolOptions]
    ) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
    def requires_confirmation(self, *function: Any, **options: Any) -> Any:
        """Guard a tool, bare or with options. With none, every call waits for a person.

        A call that is not approved raises `Denied`, unless `on_deny` says otherwise.
        """
        decorate = partial(self._wrap, options=check_tool_options(options))
        return decorate(*function) if function else decorate

    @overload
    def protect[T](  # type: ignore[overload-overlap]
        self, tools: Mapping[str, T], **options: Unpack[ToolOptions]
    ) -> dict[str, T]: ...
    @overload
    def protect[T](self, tools: Iterable[T], **options: Unpack[ToolOptions]) -> list[T]: ...
    def protect(self, tools: Any, **options: Any) -> Any:
        """Guard a list or dict of tools by the policy, and return the guarded ones.

        Each is a callable, or a framework's tool, toolset or MCP server. A dict's keys are their
        names. The tools that were passed in stay unguarded.
        """
        if isinstance(tools, str) or not isinstance(tools, Iterable) or adapter_for(tools):
            raise TypeError("protect takes a list or a dict of tools; put a single one in a list")
        checked = check_tool_options(options)

        def one(tool: Any, **name: Any) -> Any:
            named = {**checked, **check_tool_options(name)}
            if adapt := adapter_for(tool):
                return adapt(tool, self, {**options, **name})
            refuse_unknown(tool)
            return self._protect(tool, named)

        guarded: Any
        if isinstance(tools, Mapping):
            guarded = {name: one(tool, name=name) for name, tool in tools.items()}
        else:
            guarded = [one(tool) for tool in tools]
        setup = self._setup
        # A toolset has yet to list its tools, so the entries for those would all seem unmatched.
        has_objects = any(
            map(adapter_for, guarded.values() if isinstance(guarded, dict) else guarded)
        )
        # Once, since more tools can only match more entries.
        if setup.policy and not setup.has_sought_typos and not has_objects:
            setup.has_sought_typos = True
            if warnings := self.describe().warnings():
                more = [f"and {len(warnings) - 10} more"] if len(warnings) > 10 else []
                text = "; ".join(warnings[:10] + more)
                setup.listeners.alert("unmatched", visible(f"among the tools so far, {text}"))
        return guarded

    def describe(self, names: Iterable[str] = ()) -> Description:
        """List the tier of each of this guard's tools, and why it has it.

        `names` adds tools that have no function, as `check` would treat them.
        """
        with _lock:
            named = [self._tool(None, check_tool_options({"name": name})) for name in names]
            checked = [tool for tool, _ in self._checked.values()]
            return describe([*self._tools, *checked, *named], self._setup)

    def declare(
        self,
        name: str,
        /,
        *,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> DeclaredTool:
        """Guard a tool that has no Python function here. Its caller runs it, under a permit.

        `schema` is the JSON Schema of its arguments, against which edits are checked.
        """
        if not isinstance(description, str | None) or not isinstance(schema, Mapping | None):
            raise TypeError("description must be text, and schema a JSON Schema as a dict")
        with _lock:
            tool = self._declared(name, options, description=description, schema=schema)
            self._tools.add(tool)
        return DeclaredTool(tool)

    def check(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> dict[str, Any]:
        """Gate a call that has no Python function. Return the arguments to run with, or raise."""
        call = self._cached(tool, options).authorize(arguments, call_id=call_id, reports_end=False)
        return call.wait().arguments

    async def acheck(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> dict[str, Any]:
        """Like `check`, without blocking the event loop."""
        call = self._cached(tool, options).authorize(arguments, call_id=call_id, reports_end=False)
        return (await call).arguments

    def _tool(self, function: Any, options: Mapping[str, Any], **details: Any) -> GuardedTool:
        details.setdefault("follows_default_tier", function is None)
        tool = GuardedTool(function, options, **details)
        tool.guard, tool.settings = self, resolve(tool, self._setup)
        if self._tools_store is None and "confirmer" in options:
            self._tools_store = options["confirmer"].session_store
            self._choose_store()
        return tool

    def _choose_store(self) -> None:
        """The one that was given, else that of the guard's confirmer, else the first tool's."""
        options = self._setup.options
        store = options["store"] or options["confirmer"].session_store or self._tools_store
        self._sessions.configure(options["limits"], store)

    def _wrap(self, function: Any, options: Mapping[str, Any], **details: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self._wrap(function.__func__, options, **details))
        refuse_misplaced(function)
        with _lock:
            tool = self._tool(function, options, beneath=tool_beneath(function), **details)
            self._tools.add(tool)
            decorated[tool.name].add(tool)
        return wrap(tool)

    def _protect(self, function: Any, options: Mapping[str, Any]) -> Any:
        known = tool_of(function)
        if known is None or known.guard is not self:
            return self._wrap(function, options, follows_default_tier=True)
        # A second gate would ask twice, so one gate takes both sets of options.
        own = {**known.options, "name": known.name}
        merged = combined(own, options)
        if merged == own:
            return function
        guarded = self._wrap(
            known.function,
            merged,
            follows_default_tier=known.follows_default_tier,
            former_names=known.names,
        )
        return MethodType(guarded, function.__self__) if inspect.ismethod(function) else guarded

    def _declared(self, name: str, options: Mapping[str, Any], **details: Any) -> GuardedTool:
        if not isinstance(name, str) or not name.strip():
            raise TypeError("give the tool's name first, as text")
        tool = self._tool(None, check_tool_options({**options, "name": name}), **details)
        _declared.add(tool)
        if self._setup.see_tool:
            self._setup.see_tool(tool.name, tool.server)
        return tool

    def _cached(self, name: str, options: Mapping[str, Any]) -> DeclaredTool:
        try:
            key: object = (name, *options.items())
            known = self._checked.get(key)
        except TypeError:  # An option is a list, which cannot be a key.
            key = known = None
        if known is None:
            with _lock:
                tool = self._declared(name, options)
                known = tool, DeclaredTool(tool)
                if len(self._checked) >= _MAX_CHECKED:
                    self._checked.clear()
                if key is not None:
                    self._checked[key] = known
        return known[1]


def is_guarded(tool: object, guard: Guard, options: Mapping[str, Any]) -> bool:
    """Whether this guard already gates a function or a `DeclaredTool`, so that no adapter need.

    Raises a `ValueError` if it does, but not by `options`, which would then be lost.
    """
    known = tool._tool if isinstance(tool, DeclaredTool) else tool_of(tool)
    if known is None or known.guard is not guard:
        return False
    own = {**known.options, "name": known.name}
    for name, value in combined(own, check_tool_options(options)).items():
        if name not in own or own[name] != value:
            raise ValueError(
                f"{known.name} is already guarded, so protect cannot change its {name}; "
                "set that where it was guarded, or leave the tool out of this call"
            )
    return True


def declared_tools() -> list[GuardedTool]:
    """Every live tool that has no function."""
    with _lock:
        return list(_declared)


@contextmanager
def overriding(options: Mapping[str, Any]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """For a test: give these checked options to every guard and tool, with fresh sessions.

    Yields a function that changes some of them, and keeps the sessions.
    """

    def trackers() -> dict[Guard, SessionTracker]:
        return {guard: guard._sessions for guard in Guard._all}

    def install(forced: Mapping[str, Any], kept: Mapping[Guard, SessionTracker]) -> None:
        Guard._forced = forced
        for guard in list(Guard._all):
            guard._sessions = kept.get(guard) or SessionTracker()
            guard.configure()

    before = Guard._forced, trackers()
    try:
        install(options, {})
        yield lambda changes: install({**options, **changes}, trackers())
    finally:
        install(*before)
