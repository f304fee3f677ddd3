"""Everything about a tool that can be worked out before it is called."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from ..arguments.contexts import carries_call_id, is_injected
from ..arguments.edits import Editor
from ..arguments.signature import Binder, code_behind, is_async
from ..arguments.views import Treatment, Treatments
from ..base.text import wellformed

Kind = Literal["function", "coroutine", "generator", "async generator"]

_MAX_NAME = 256
_MAX_HELPERS = 30
_RUNS_COROUTINE = re.compile(
    r"(?i)(?:^|_)(?:run|runner|sync|result|send|thread|block\w*)(?:_|$)"
).search
_TREATMENTS: dict[str, Treatment] = {"secret": "secret", "show": "shown", "hide": "hidden"}


class Tool:
    """Without a function, it is a declared tool, which its caller runs."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        options: Mapping[str, Any],
        *,
        follows_default_tier: bool = False,
        former_names: tuple[str, ...] = (),
        beneath: Tool | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        self.function = function
        self.options = options
        self.follows_default_tier = follows_default_tier
        self.name = wellformed(options.get("name") or _name_of(function))
        if len(self.name) > _MAX_NAME:
            raise ValueError(f"a tool's name may be at most {_MAX_NAME} characters long")
        self.names = (self.name, *former_names)
        """A policy's entry for any of these applies, so that a new name escapes none."""
        self.server: str | None = options.get("server") and wellformed(options["server"])
        self.full_name = repr([self.server, self.name])
        self.reason_parameter: str | None = options.get("reason_parameter")
        self.summary: Callable[[Any], str] | None = options.get("summary")
        self.kind = _kind_of(function)
        inner = function and inspect.unwrap(code_behind(function))
        self.wraps_coroutine = self.kind == "function" and inspect.iscoroutinefunction(inner)
        """Whether it is a plain decorator over an `async def`."""
        self.returns_coroutine = self.wraps_coroutine and not _may_run_coroutine(function)
        self.binder = None if function is None else Binder(function, self.name)
        doc = self.binder.function.__doc__ if self.binder else description
        self.description = wellformed(inspect.cleandoc(doc)) if isinstance(doc, str) else None
        self.editor = Editor(self.binder, schema=schema)
        properties = schema.get("properties") if schema else None
        self.listed = frozenset(properties) if isinstance(properties, Mapping) else None
        """The parameters that a declared tool's schema lists, if it has such a list."""
        self.treatments = Treatments()
        self.injected: frozenset[str] = frozenset()
        self.call_id_parameter: str | None = None
        self.self_parameter: str | None = None
        """The parameter `self` or `cls`, if the tool is a method."""
        self._may_have_late_markers = self.binder is not None
        if self.binder:
            self._read_signature(self.binder)
        if beneath:
            # What a guard further in keeps from the approver, this one must not show.
            masked = {n: t for n, t in beneath.treatments.items() if t in ("secret", "hidden")}
            self.treatments.update(masked)
        self._apply_visibility()
        if options.get("rule") and options.get("tier") == 1:
            raise ValueError("a rule has no effect with tier=1; use tier=2 or tier=3")
        if options.get("on_edit") and "generator" in self.kind:
            raise TypeError("on_edit needs one result, which a generator does not have")

    @property
    def is_async(self) -> bool:
        return self.kind in ("coroutine", "async generator")

    def _read_signature(self, binder: Binder) -> None:
        if self.reason_parameter in binder.parameters:
            raise ValueError(
                f"{self.name} already has a parameter {self.reason_parameter!r}; "
                "give reason_parameter another name"
            )
        for index, name in enumerate(binder.parameters):
            # Stored, so that no call has to judge the name again.
            self.treatments[name] = self.treatments[name]
            if index == 0 and name in ("self", "cls") and _is_method(binder.function):
                self.treatments[name] = "self"
                self.self_parameter = name
        self._read_markers(binder)

    def read_late_markers(self) -> None:
        """Look again before the first use, because a marker may be defined after the tool."""
        if self._may_have_late_markers and self.binder:
            self._read_markers(self.binder)
            self._may_have_late_markers = False

    def _read_markers(self, binder: Binder) -> None:
        for name, parameter in binder.parameters.items():
            annotation = binder.annotation(name)
            if name not in self.injected and is_injected(parameter, annotation):
                if not any(name in self.options.get(option, ()) for option in _TREATMENTS):
                    self.treatments[name] = "hidden"
                if carries_call_id(annotation):
                    self.call_id_parameter = name
                self.injected |= {name}

    def _apply_visibility(self) -> None:
        taken: set[str] = set()
        for option, treatment in _TREATMENTS.items():
            names = self.options.get(option, ())
            check_names(option, names, self.binder)
            for name in taken.intersection(names):
                raise ValueError(f"{name!r} can be in only one of secret, show and hide")
            taken.update(names)
            self.treatments.update(dict.fromkeys(names, treatment))
        editable = self.options.get("editable")
        if isinstance(editable, frozenset):
            check_names("editable", editable, self.binder)
            for name in editable:
                if self.treatments[name] in ("secret", "hidden", "self"):
                    raise ValueError(f"the approver cannot see {name!r}; remove it from editable")


def check_names(option: str, names: Collection[str], binder: Binder | None) -> None:
    if binder is not None:
        for name in names:
            if name not in binder.parameters:
                raise ValueError(
                    f"{option} names {name!r}, which is not a parameter of the tool; "
                    f"its parameters are: {', '.join(binder.parameters) or 'none'}"
                )


def _name_of(function: object) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _kind_of(function: Callable[..., Any] | None) -> Kind:
    if function is None:
        return "function"
    code = code_behind(function)
    if inspect.isasyncgenfunction(code):
        return "async generator"
    if inspect.isgeneratorfunction(code):
        return "generator"
    return "coroutine" if is_async(function) else "function"


def _may_run_coroutine(function: Any) -> bool:
    """Whether a decorator's code names anything, such as `asyncio.run`, that could run a coroutine.

    It cannot be called to find out. A wrong guess runs no tool unapproved: one that seems to run
    its coroutine is waited for as a sync tool, and is checked again if it returns the coroutine.
    """
    wrapped = inspect.unwrap(code_behind(function))
    seen, functions = {id(wrapped)}, [code_behind(function)]
    for each in functions:
        if not inspect.isfunction(each):
            return True
        codes = [each.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        names = [name for code in codes for name in (*code.co_names, *code.co_freevars)]
        if any(map(_RUNS_COROUTINE, names)):
            return True
        # The layers beneath it, and the helpers that it calls.
        reached = [getattr(each, "__wrapped__", None), *map(each.__globals__.get, names)]
        with suppress(ValueError):  # A variable of the closure is not set yet.
            reached += [cell.cell_contents for cell in each.__closure__ or ()]
        for other in reached:
            if inspect.isfunction(other) and id(other) not in seen and len(seen) < _MAX_HELPERS:
                seen.add(id(other))
                functions += [] if inspect.iscoroutinefunction(other) else [other]
    return False


def _is_method(function: object) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>") and not inspect.ismethod(function)
