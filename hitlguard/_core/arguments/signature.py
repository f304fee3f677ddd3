"""Binds arguments to parameter names, for every kind of callable."""

import inspect
from annotationlib import Format, annotations_to_string
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

from .hints import evaluate

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class Unresolved:
    """Stands for a postponed annotation that names something out of reach."""


# An annotation may name what is not defined yet, such as a method's own class.
_read_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)


def set_annotations(function: Any, annotations: dict[str, Any]) -> None:
    """Set `__annotate__`, because `functools.wraps` copies that and not `__annotations__`."""
    function.__annotate__ = lambda format: (
        annotations_to_string(annotations) if format == Format.STRING else dict(annotations)
    )


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return _read_signature(function)
    except ValueError:  # Some builtins do not publish one.
        return _ANYTHING


def check_takes(option: str, function: Callable[..., Any], names: list[str]) -> None:
    """Raise now if a function could not be called with these arguments later."""
    # A decorator may supply arguments, so the signature that it copied says nothing.
    if hasattr(function, "__wrapped__"):
        return
    try:
        signature_of(function).bind(*names)
    except TypeError as error:
        raise TypeError(f"{option} must take ({', '.join(names)}): {error}") from None


def code_behind(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that a partial or a callable object ends up calling."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or isinstance(function, type):
        return function
    call: Callable[..., Any] = type(function).__call__
    return call if inspect.isfunction(call) else getattr(function, "__wrapped__", function)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        code_behind(function)
    )


class Binder:
    """A tool's parameters. A partial is opened up, so that the values it fixed are seen too."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        layers = []
        while isinstance(function, partial):
            layers.append(function)
            function = function.func
        self.function = function
        self.fill = partial(_as_arguments)
        """Adds the fixed values to a call's own. Python does so, since it knows `Placeholder`."""
        for layer in reversed(layers):
            self.fill = partial(self.fill, *layer.args, **layer.keywords)
        self.parameters = signature_of(function).parameters
        self.extras = next(
            (p.name for p in self.parameters.values() if p.kind is p.VAR_KEYWORD), None
        )
        self.is_partial = bool(layers)
        self.bind = _mirror(self.parameters, name)

    def annotation(self, name: str, format: Format = Format.FORWARDREF) -> Any:
        """One parameter's annotation, resolved alone so that a broken neighbour does no harm.

        By default it is resolved as far as it can be, so that an unknown name hides no marker.
        """
        return self._resolve(self.parameters[name].annotation, format)

    def _resolve(self, annotation: Any, format: Format) -> Any:
        if annotation is Parameter.empty:
            return Any
        if type(annotation) is type:
            return annotation
        code = inspect.unwrap(code_behind(self.function))
        scope = getattr(code, "__globals__", {})
        try:
            return evaluate(annotation, scope, getattr(code, "__type_params__", ()), format)
        except Exception:
            return Unresolved

    def resolved_if_possible(self, annotation: Any) -> Any:
        resolved = (
            self._resolve(annotation, Format.VALUE) if isinstance(annotation, str) else annotation
        )
        return annotation if resolved is Unresolved else resolved

    def unbind(self, values: Mapping[str, Any], positional: int = 0) -> Arguments:
        """Turn values back into arguments, the first `positional` of them by position."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        spills = any(p.kind is p.VAR_POSITIONAL and values[n] for n, p in self.parameters.items())
        for index, (name, parameter) in enumerate(self.parameters.items()):
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args.extend(values[name])
            elif parameter.kind is Parameter.VAR_KEYWORD:
                kwargs.update(values[name])
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (
                parameter.kind in _POSITIONAL and (spills or index < positional)
            ):
                args.append(values[name])
            else:
                kwargs[name] = values[name]
        return tuple(args), kwargs


def _as_arguments(*args: Any, **kwargs: Any) -> Arguments:
    return args, kwargs


def _mirror(parameters: Mapping[str, Parameter], name: str) -> Callable[..., dict[str, Any]]:
    """Make a function with the same parameters that returns them as a dict.

    The interpreter then does the binding, which cannot disagree with the real call and is many
    times faster than `Signature.bind`.
    """
    given = [p for p in parameters.values() if p.default is not p.empty]
    names = {f"p{index}": name for index, name in enumerate(parameters)}

    def rename(constant: Any) -> Any:
        return (
            tuple(map(rename, constant))
            if type(constant) is tuple
            else names.get(constant, constant)
        )

    code = _template(tuple(p.kind for p in parameters.values()))
    code = code.replace(co_varnames=rename(code.co_varnames), co_consts=rename(code.co_consts))
    mirror = FunctionType(code, {})
    mirror.__defaults__ = tuple(p.default for p in given if p.kind in _POSITIONAL)
    mirror.__kwdefaults__ = {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}
    mirror.__qualname__ = name
    return mirror


@lru_cache(maxsize=1024)
def _template(kinds: tuple[Any, ...]) -> CodeType:
    """Compiled once for each shape of signature, with placeholders for the names."""
    header = inspect.Signature([Parameter(f"p{index}", kind) for index, kind in enumerate(kinds)])
    entries = ", ".join(f"{name!r}: {name}" for name in header.parameters)
    module = compile(f"def bind{header}: return {{{entries}}}", "<hitlguard>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
