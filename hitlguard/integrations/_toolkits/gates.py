"""Takes the calls of a framework's tool through the gate, and reports back in its manner."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ... import Denied, Guard
from ...ext import Authorization, DeclaredTool, Permit, Suspension, is_guarded
from .._catalog import Catalog, Options, declare
from .._edits import describe_edit, report_edit

Values = dict[str, Any]

_SCALARS = (str, int, float, bool, type(None))
_wrappers = WeakKeyDictionary[Callable[..., Any], "DeclaredTool | ToolGates[Any]"]()


class Invocation(NamedTuple):
    """One call, after all that its framework does to the arguments."""

    values: Values
    body: Callable[[Values], Any]
    """Runs the original tool with the approved values."""
    call_id: str | None = None
    context: Any = None
    validate: Callable[[Values], Any] | None = None
    """Returns edited values in the tool's own types, or raises. For `arun` it may be async."""


class ToolGate:
    """The gate of one tool. A subclass says how its framework reports a denial or an edit."""

    def __init__(
        self,
        guard: Guard,
        options: Options,
        name: str,
        description: str | None,
        schema: Mapping[str, Any] | None,
        server: str | None = None,
    ) -> None:
        if options.get("reason_parameter"):
            raise TypeError("protect keeps a framework tool's schema; leave out reason_parameter")
        name = options.get("name") or name
        self.tool = declare(guard, options, name, description, schema, server)
        self.parameters: list[str] = list((schema or {}).get("properties") or ())
        self._has_on_deny = "on_deny" in options

    def deny(self, denied: Denied) -> Any:
        """Raise or return a denial, for a tool that has no `on_deny`."""
        return str(denied)

    def as_result(self, value: Any, call: Invocation) -> Any:
        """Turn the reply to a call that did not run into a result that the framework takes."""
        return value

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        """Tell of an edit, for a tool that has no `on_edit`."""
        return f"{result}\n{note}" if isinstance(result, str) else result

    def has_failed(self, result: Any) -> bool:
        return False

    def run(self, call: Invocation) -> Any:
        authorization = self._authorize(call)
        with ExitStack() as stack:
            try:
                permit = stack.enter_context(authorization)
                if permit.changes and call.validate:
                    with _refusing_bad_edit(permit):
                        _take_edit(permit, call.validate(dict(permit.arguments)))
            except (Denied, Suspension) as why:
                stack.close()  # First, or what `deny` raises would be recorded as the error.
                return self.as_result(_blocking(self._not_run(authorization, why)), call)
            self._record(permit, call.body(permit.arguments))
        if self._adds_note(permit):
            return self.add_note(permit.result, describe_edit(permit.changes), call)
        return _blocking(permit.apply_on_edit(permit.result)) if permit.changes else permit.result

    async def arun(self, call: Invocation) -> Any:
        authorization = self._authorize(call)
        async with AsyncExitStack() as stack:
            try:
                permit = await stack.enter_async_context(authorization)
                if permit.changes and call.validate:
                    with _refusing_bad_edit(permit):
                        _take_edit(permit, await awaited(call.validate(dict(permit.arguments))))
            except (Denied, Suspension) as why:
                await stack.aclose()
                return self.as_result(await awaited(self._not_run(authorization, why)), call)
            self._record(permit, await awaited(call.body(permit.arguments)))
        if self._adds_note(permit):
            return self.add_note(permit.result, describe_edit(permit.changes), call)
        return await permit.aapply_on_edit(permit.result)

    def bind(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Values,
        *,
        injected: Collection[str] = (),
        like: Callable[..., Any] | None = None,
    ) -> Invocation:
        """Name a function's arguments, with its defaults. `like` has its real signature."""
        parameters = inspect.signature(like or function).parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        if rest not in self.parameters or len(args) <= len(names):
            rest, names = None, names or self.parameters
        names = names[: len(args)]
        given = dict(zip(names, args, strict=False))
        if rest:
            given[rest] = list(args[len(names) :])
        if (not rest and len(args) > len(names)) or given.keys() & kwargs.keys():
            raise TypeError(f"{self.tool.name} takes each of these once: {self.parameters}")
        given |= kwargs
        defaults = {
            p.name: p.default
            for p in parameters
            if p.name in self.parameters and p.name not in given and p.default is not p.empty
        }

        def body(approved: Values) -> Any:
            edited = {n: approved[n] for n in defaults if approved[n] is not defaults[n]}
            values = {name: approved.get(name, value) for name, value in given.items()} | edited
            positional = [*map(values.pop, names), *(values.pop(rest) if rest else ())]
            return function(*positional, **values)

        return Invocation({n: v for n, v in given.items() if n not in injected} | defaults, body)

    def around(self, function: Callable[..., Any], injected: Collection[str] = ()) -> Any:
        """Guard a function that a copied tool exposes, and that other code may call directly."""

        def blocking(*args: Any, **kwargs: Any) -> Any:
            return self.run(self.bind(function, args, kwargs, injected=injected))

        async def suspending(*args: Any, **kwargs: Any) -> Any:
            return await self.arun(self.bind(function, args, kwargs, injected=injected))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return self.mark(wraps(function)(suspending if is_async else blocking))

    def mark[F: Callable[..., Any]](self, wrapper: F) -> F:
        """Let `is_gated` know that this function's calls come through this gate."""
        _wrappers[wrapper] = self.tool
        return wrapper

    def _authorize(self, call: Invocation) -> Authorization:
        return self.tool.authorize(call.values, call_id=call.call_id, context=call.context)

    def _not_run(self, authorization: Authorization, why: Denied | Suspension) -> Any:
        if isinstance(why, Suspension):
            return why.result
        if self._has_on_deny or self.tool.on_deny != "raise":
            return authorization.apply_on_deny(why)
        return self.deny(why)

    def _record(self, permit: Permit, result: Any) -> None:
        permit.result, permit.error = result, "ToolError" if self.has_failed(result) else None

    def _adds_note(self, permit: Permit) -> bool:
        # `report_edit` asks for the same note, but could add it only to plain text.
        return bool(permit.changes) and self.tool.on_edit in (None, report_edit)


@contextmanager
def _refusing_bad_edit(permit: Permit) -> Iterator[None]:
    """For an edit that fits the JSON Schema, but may not pass the tool's own validation."""
    try:
        yield
    except Exception as error:
        permit.error = "InvalidEdit"
        # Not the error's text, which may quote a secret.
        reason = "the tool's own validation refused or altered it"
        raise Denied("invalid_edit", reason, permit.request) from error


def _take_edit(permit: Permit, validated: Values) -> None:
    for name, edited in permit.changes.items():
        if type(validated[name]) in _SCALARS and validated[name] != edited:
            raise ValueError("a validator replaced what the approver chose")
        permit.arguments[name] = validated[name]


class ToolGates[C: ToolGate](Catalog[C]):
    """The gates of a toolset's or a server's tools."""

    def __init__(self, kind: type[C], guard: Guard, options: Options) -> None:
        # A toolset's key in a dict cannot be the name of each tool, so it names their server.
        own = {name: value for name, value in options.items() if name != "name"}
        if options.get("name") and not options.get("server"):
            own["server"] = options["name"]
        super().__init__(kind, guard, own)

    def mark[F: Callable[..., Any]](self, wrapper: F) -> F:
        """Let `is_gated` know that this function's calls come through one of these gates."""
        _wrappers[wrapper] = self
        return wrapper

    def is_gated(self, guard: Guard, options: Options) -> bool:
        if self.guard is guard and any(
            item not in self.options.items() for item in options.items()
        ):
            raise ValueError("a toolset is already guarded, so protect cannot change its options")
        return self.guard is guard


def is_gated(function: Any, guard: Guard, options: Options) -> bool:
    """Whether the guard already gates this function, by a decorator or an adapter."""
    plain = getattr(function, "__func__", function)
    known = _wrappers.get(plain) if inspect.isfunction(plain) else None
    if isinstance(known, ToolGates):
        return known.is_gated(guard, options)
    return is_guarded(known or function, guard, options)


def hosted(tool: object, *_: object) -> Any:
    raise TypeError(
        f"{type(tool).__name__} is a hosted tool: no call to it passes through this process, so "
        "it cannot be guarded. Leave it out of protect"
    )


def refuse_overrides(tool: object, bases: Collection[type], *methods: str) -> None:
    """Raise if a tool replaces a method of its framework through which calls reach the gate."""
    for method in methods:
        own = getattr(getattr(tool, method), "__func__", None)
        if all(own is not getattr(base, method) for base in bases):
            raise TypeError(
                f"{type(tool).__name__} cannot be guarded: its own {method} could run it without "
                "the guard. Call it from a function, and guard that"
            )


def as_instance_of(subclass: type, original: Any) -> Any:
    """An object with a subclass's methods that shares the original's attributes and connection."""
    for name in vars(original).keys() & vars(subclass).keys():
        if inspect.isfunction(vars(subclass)[name]):
            raise TypeError(f"{type(original).__name__} cannot be guarded: its {name} was replaced")
    subclass.__name__ = subclass.__qualname__ = type(original).__name__
    made: Any = object.__new__(subclass)
    object.__setattr__(made, "__dict__", vars(original))
    return made


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _blocking(value: Any) -> Any:
    return asyncio.run(value) if inspect.iscoroutine(value) else value
