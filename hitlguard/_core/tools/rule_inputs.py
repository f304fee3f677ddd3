"""Finds a value that its annotation rules out, about which a rule's `False` means nothing."""

from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal
from inspect import Parameter
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NoExtraItems,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic.fields import FieldInfo

# Unlike the one in `typing`, it knows the `TypedDict` of both modules.
from typing_extensions import is_typeddict

from ..arguments.arrays import python_value
from ..arguments.shapes import shape_of

# What a model can send. A tuple is how its values reach `*args`.
_JSON: dict[type, str] = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a bool",
    list: "a list",
    tuple: "a list",
    dict: "a dict",
}
_SCALARS: dict[type, frozenset[type]] = {
    NoneType: frozenset(),
    str: frozenset([str]),
    bool: frozenset([bool]),
    **dict.fromkeys([int, float, Decimal], frozenset([int, float])),
}

Check = Callable[[Any], str | None]


class Expected(NamedTuple):
    """What an annotation admits, among the things that a model can send.

    A rule is written for the annotated type. Given "prod" where it expects `Env.PROD`, it says
    `False`, and then the body or a validator beneath the guard converts the text.
    """

    always: frozenset[type] = frozenset()
    check: Check | None = None
    """Judges a value of any other JSON type."""
    default: object = None

    def mismatch_in(self, value: Any) -> str | None:
        """Words for what does not fit, if anything."""
        if value is self.default:
            # A `Field` stands for a value that only a validator beneath the guard will fill in.
            return "no value" if isinstance(value, FieldInfo) else None
        value = python_value(value)
        kind = type(value)
        if kind in self.always or kind not in _JSON:
            return None
        return self.check(value) if self.check else _JSON[kind]

    def mismatch_among(self, values: Collection[Any]) -> str | None:
        if self.always.issuperset(map(type, values)):
            return None
        # By identity, so that a list which is referenced many times is searched once.
        return _first(map(self.mismatch_in, {id(value): value for value in values}.values()))


ANYTHING = Expected(frozenset(_JSON))

type _Within = Mapping[int, Callable[[], Expected]]
"""By id, the annotations around the one that is being read, each with its result once known."""

_verdicts: ContextVar[dict[object, tuple[object, str | None]]] = ContextVar("verdicts")


def expected_of(parameter: Parameter, annotation: Any) -> Expected:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        annotation = list[annotation]
    elif parameter.kind is Parameter.VAR_KEYWORD:
        annotation = dict[str, annotation]
    always, check, _ = _expected(annotation, {}, {})
    return Expected(always, check, parameter.default)


def _expected(annotation: Any, within: _Within, bound: Mapping[Any, Expected]) -> Expected:
    """`bound` has what each type parameter stands for, in the generic type that is being read."""
    if isinstance(annotation, TypeVar) and annotation in bound:
        return bound[annotation]
    if id(annotation) in within:
        return _recurring(within[id(annotation)])
    result = _read(annotation, {**within, id(annotation): lambda: result}, bound)
    return result


def _read(annotation: Any, within: _Within, bound: Mapping[Any, Expected]) -> Expected:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)

    def inner(part: Any) -> Expected:
        return _expected(part, within, bound)

    def defined_as(part: Any) -> Expected:
        parameters = getattr(kind, "__parameters__", ())
        given = dict(zip(parameters, map(inner, arguments), strict=False))
        return _expected(part, within, given)

    if kind is Annotated:
        return inner(arguments[0])
    if kind is Union:
        return _either([inner(argument) for argument in arguments])
    if kind is Literal:
        admitted = [(type(value), value) for value in arguments]
        return Expected(check=lambda v: None if (type(v), v) in admitted else _JSON[type(v)])
    if isinstance(kind, sentinel):
        return Expected()
    if not isinstance(kind, type):
        meanings = _meanings_of(kind)
        return _either(list(map(defined_as, meanings))) if meanings else ANYTHING
    if kind in _SCALARS:
        return Expected(_SCALARS[kind])
    if is_typeddict(kind):
        fields = {name: defined_as(hint) for name, hint in _hints_of(kind).items()}
        rest = defined_as(_extra_items_of(kind))
        return _holder((dict,), lambda v: _first(fields.get(k, rest).mismatch_in(v[k]) for k in v))
    if kind is tuple and arguments and arguments[-1] is not ...:
        places = [inner(argument) for argument in arguments]
        return _holder(
            (list, tuple), lambda v: _first(map(Expected.mismatch_in, places, v, strict=False))
        )
    # Only for the standard collections is it known what their type arguments mean.
    is_standard = kind.__module__.partition(".")[0] in ("builtins", "collections")
    if is_standard and issubclass(kind, Mapping):
        keys, items = map(inner, (*arguments, Any, Any)[:2])
        return _holder(
            (dict,), lambda v: keys.mismatch_among(v) or items.mismatch_among(v.values())
        )
    if is_standard and issubclass(kind, Iterable) and shape_of(kind) != "binary":
        return _holder((list, tuple), inner(arguments[0] if arguments else Any).mismatch_among)
    return Expected() if shape_of(kind) in ("enum", "record", "time", "text") else ANYTHING


def _recurring(expected: Callable[[], Expected]) -> Expected:
    """For the place where a type refers to itself.

    Each value is judged once. Otherwise a union of such types would double the work at each level.
    """

    def check(value: Any) -> str | None:
        with _verdicts.set(verdicts := _verdicts.get({})):
            if (key := (check, id(value))) not in verdicts:
                # The value is kept, so that no other can get its id.
                verdicts[key] = value, expected().mismatch_in(value)
            return verdicts[key][1]

    return Expected(check=check)


def _either(members: list[Expected]) -> Expected:
    def check(value: Any) -> str | None:
        mismatches = [member.mismatch_in(value) for member in members]
        return mismatches[0] if all(mismatches) else None

    return Expected(frozenset().union(*[member.always for member in members]), check)


def _holder(kinds: tuple[type, ...], check: Check) -> Expected:
    return Expected(check=lambda v: check(v) if type(v) in kinds else _JSON[type(v)])


def _meanings_of(name: Any) -> Sequence[Any]:
    """What a `NewType`, a type alias or a type parameter can stand for."""
    try:
        if isinstance(name, TypeVar):
            return [name.__bound__] if name.__bound__ else name.__constraints__
        return [getattr(name, "__supertype__", None) or name.__value__]
    except AttributeError, NameError:
        return ()


def _hints_of(kind: type) -> dict[str, Any]:
    try:
        # In this format, a name that is out of reach does not hide the other fields.
        return get_type_hints(kind, format=Format.FORWARDREF)
    except Exception:
        return {}


def _extra_items_of(kind: Any) -> Any:
    """The type of the keys that a `TypedDict` does not list. Python leaves it on the base."""
    own = getattr(kind, "__extra_items__", NoExtraItems)
    if own is not NoExtraItems:
        return own
    inherited = map(_extra_items_of, getattr(kind, "__orig_bases__", ()))
    return next((each for each in inherited if each is not Any), Any)


def _first(mismatches: Iterable[str | None]) -> str | None:
    return next(filter(None, mismatches), None)
