"""Reads annotations, which may name what is defined later or only for a type checker."""

import sys
from annotationlib import Format
from collections.abc import Sequence
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, TypeVar, Unpack, get_args, get_origin, get_type_hints


def evaluate(
    annotation: Any,
    scope: dict[str, Any],
    type_parameters: Sequence[Any] = (),
    format: Format = Format.FORWARDREF,
) -> Any:
    """A name that is out of reach stays a `ForwardRef`, or with `Format.VALUE` raises."""
    holder = SimpleNamespace(__annotations__={"value": annotation}, __type_params__=type_parameters)
    return get_type_hints(holder, scope, include_extras=True, format=format)["value"]


def hints_of(kind: type) -> dict[str, Any]:
    try:
        # In this format, a name that is out of reach does not hide the other fields.
        return get_type_hints(kind, format=Format.FORWARDREF)
    except Exception:
        return {}


def unpacked_by(annotation: Any) -> Any:
    """The `X` of `Unpack[X]` or `*X`, or else None."""
    if getattr(annotation, "__unpacked__", False):
        return tuple[get_args(annotation)]  # type: ignore[misc]
    return get_args(annotation)[0] if get_origin(annotation) is Unpack else None


def of_whole_value(parameter: Parameter, annotation: Any) -> Any:
    """That of `*args` or `**kwargs` is written for one item, unless it is unpacked."""
    if (whole := unpacked_by(annotation)) is not None:
        return whole
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[annotation, ...]
    return dict[str, annotation] if parameter.kind is Parameter.VAR_KEYWORD else annotation


def meanings_of(name: Any) -> list[Any]:
    """What a `NewType`, a type alias or a type parameter can stand for. Nothing for all else."""
    try:
        if isinstance(name, TypeVar):
            meanings = [name.__bound__] if name.__bound__ else name.__constraints__
        else:
            meanings = [getattr(name, "__supertype__", None) or name.__value__]
        scope = getattr(sys.modules.get(name.__module__), "__dict__", {})
        return [evaluate(each, scope, getattr(name, "__type_params__", ())) for each in meanings]
    except Exception:
        return []
