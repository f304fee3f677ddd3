"""Finds a value that its annotation rules out, about which a rule's `False` means nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal
from functools import cache
from inspect import Parameter
from itertools import takewhile
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NoExtraItems,
    ReadOnly,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from pydantic.fields import FieldInfo

# Unlike the one in `typing`, it knows the `TypedDict` of both modules.
from typing_extensions import is_typeddict

from ..arguments.arrays import python_value
from ..arguments.hints import hints_of, meanings_of, of_whole_value, unpacked_by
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

_verdicts: ContextVar[dict[object, tuple[object, str | None]]] = ContextVar("verdicts")


def expected_of(parameter: Parameter, annotation: Any) -> Expected:
    always, check, _ = _Scope({}, {}).read(of_whole_value(parameter, annotation))
    return Expected(always, check, parameter.default)


class _Scope(NamedTuple):
    """The definition in which an annotation stands."""

    bound: Mapping[Any, Expected]
    """What its type parameters stand for."""
    around: Mapping[tuple[Any, ...], Callable[[], Expected]]
    """The definitions that are being read, by name and type arguments, each with its result."""

    def read(self, annotation: Any) -> Expected:
        kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if isinstance(kind, TypeVar) and kind in self.bound:
            return self.bound[kind]
        if kind is Annotated or kind is ReadOnly:
            return self.read(arguments[0])
        if kind is Union:
            return _either([self.read(argument) for argument in arguments])
        if kind is Literal:
            admitted = [(type(value), value) for value in arguments]
            return Expected(check=lambda v: None if (type(v), v) in admitted else _JSON[type(v)])
        if kind is None or isinstance(kind, sentinel):
            return Expected()
        if is_typeddict(kind) or meanings_of(kind):
            return self._named(kind, arguments)
        return self._class(kind, arguments) if isinstance(kind, type) else ANYTHING

    def _class(self, kind: type, arguments: tuple[Any, ...]) -> Expected:
        if kind in _SCALARS:
            return Expected(_SCALARS[kind])
        if kind is tuple and arguments and arguments[-1] is not ...:
            return self._tuple(arguments)
        # Only for the standard collections is it known what their type arguments mean.
        is_standard = kind.__module__.partition(".")[0] in ("builtins", "collections")
        if is_standard and issubclass(kind, Mapping):
            keys, items = map(self.read, (*arguments, Any, Any)[:2])
            return _holder(
                (dict,), lambda v: keys.mismatch_among(v) or items.mismatch_among(v.values())
            )
        if is_standard and issubclass(kind, Iterable) and shape_of(kind) != "binary":
            return _holder((list, tuple), self.read((*arguments, Any)[0]).mismatch_among)
        return Expected() if shape_of(kind) in ("enum", "record", "time", "text") else ANYTHING

    def _tuple(self, arguments: tuple[Any, ...]) -> Expected:
        """From an unpacked argument on, an item has no fixed place and may be any that follows."""
        places = [self.read(each) for each in takewhile(lambda a: not unpacked_by(a), arguments)]
        later = [
            self.read(item)
            for each in arguments[len(places) :]
            for item in get_args(unpacked_by(each)) or [each]
            if item is not ...
        ]
        rest = _either(later) if later else ANYTHING

        def check(value: Sequence[Any]) -> str | None:
            fixed = map(Expected.mismatch_in, places, value, strict=False)
            return _first(fixed) or rest.mismatch_among(value[len(places) :])

        return _holder((list, tuple), check)

    def _named(self, kind: Any, arguments: tuple[Any, ...]) -> Expected:
        """A `TypedDict`, an alias or the like, which may be generic and may refer to itself."""
        key = kind, *map(self.read, arguments)
        if key in self.around:
            return _recurring(self.around[key])

        @cache
        def result() -> Expected:
            parameters = getattr(kind, "__parameters__", ())
            bound = dict(zip(parameters, key[1:], strict=False))
            scope = _Scope(bound, {**self.around, key: result})
            for each in parameters[len(bound) :]:
                bound[each] = scope.read(each.__default__) if each.has_default() else ANYTHING
            if is_typeddict(kind):
                return scope._typed_dict(kind)
            return _either(list(map(scope.read, meanings_of(kind))))

        # With other arguments each time it could go on for ever, so a value leads the way.
        return _recurring(result) if any(kind is name for name, *_ in self.around) else result()

    def _typed_dict(self, kind: Any) -> Expected:
        """Each base judges its own fields, since its type parameters are not this class's."""
        bases: list[Expected] = []
        inherited: list[tuple[str, Any]] = []
        for base in getattr(kind, "__orig_bases__", ()):
            if is_typeddict(origin := get_origin(base) or base):
                bases.append(self.read(base))
                inherited += hints_of(origin).items()
        fields = {
            name: ANYTHING if (name, hint) in inherited else self.read(hint)
            for name, hint in hints_of(kind).items()
        }
        extra = getattr(kind, "__extra_items__", NoExtraItems)
        rest = ANYTHING if extra is NoExtraItems else self.read(extra)

        def check(value: dict[Any, Any]) -> str | None:
            own = (fields.get(name, rest).mismatch_in(item) for name, item in value.items())
            return _first(own) or _first(base.mismatch_in(value) for base in bases)

        return _holder((dict,), check)


def _recurring(expected: Callable[[], Expected]) -> Expected:
    """For the place where a type refers to itself.

    Each value is judged once. Otherwise a union of such types would double the work at each level.
    """

    def check(value: Any) -> str | None:
        with _verdicts.set(verdicts := _verdicts.get({})):
            if (key := (expected, id(value))) not in verdicts:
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


def _first(mismatches: Iterable[str | None]) -> str | None:
    return next(filter(None, mismatches), None)
