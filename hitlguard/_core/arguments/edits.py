"""Checks an approver's edits against the tool's annotations, or against its JSON Schema."""

import dataclasses
import json
from annotationlib import Format
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import or_
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import RootModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ..base.errors import Refusal
from .classes import WrongClass, match_keys, validate_as_shown
from .hints import of_whole_value
from .schema_check import WrongKeys, checked_value
from .schemas import EditSchema, Schema, parameter_schema
from .shapes import field_names
from .signature import Binder, Unresolved
from .views import to_json

_COLLECTIONS = (Mapping, list, tuple, deque, Set)


class Editor:
    """Validators for one tool, built on first use because most tools are never edited.

    A tool with no function may have a `schema`: that of the object that holds all its arguments.
    """

    def __init__(self, binder: Binder | None, *, schema: Schema | None = None) -> None:
        self._binder, self._schema = binder, deepcopy(schema)
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._schemas: dict[str, str] = {}

    def adapter(self, name: str) -> TypeAdapter[Any]:
        """The validator for one parameter. Raises if its annotation cannot be checked."""
        if self._binder is None:
            return TypeAdapter(Any)
        if name not in self._adapters:
            parameter = self._binder.parameters[name]
            annotation = self._binder.annotation(name, Format.VALUE)
            if annotation is Unresolved:
                raise NameError(name)
            annotation = of_whole_value(parameter, _without_sentinels(annotation))
            if isinstance(parameter.default, FieldInfo):
                annotation = Annotated[annotation, parameter.default]
            self._adapters[name] = TypeAdapter(annotation)
        return self._adapters[name]

    def schemas(self, names: Collection[str]) -> dict[str, Any]:
        """JSON Schemas, with which a reviewer in another process can check an edit early."""
        found = {}
        for name in names:
            # Not every type has one. `validate` has the last word anyway.
            with suppress(Exception):
                if (schema := self._schema_of(name)) is not None:
                    found[name] = schema
        return found

    def validate(
        self, changes: Mapping[str, Any], editable: Collection[str], shown: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the changes to `shown` as the tool's types. A `Refusal` says why not."""
        typed = {}
        for name, value in changes.items():
            if name not in editable:
                raise Refusal("invalid_edit", f"{name!r:.100} is not editable")
            if self._schema is None:
                typed[name] = self._by_annotation(name, value, shown[name])
            else:
                typed[name] = self._by_schema(name, value)
        if self._binder and (extras := self._binder.extras) in typed:
            for name in typed[extras].keys() & self._binder.parameters.keys() - {extras}:
                raise Refusal("invalid_edit", f"{extras} cannot set the parameter {name}")
        return typed

    def _schema_of(self, name: str) -> Any:
        if self._binder is None:
            # Not kept, because the model chooses these names.
            return self._schema and deepcopy(parameter_schema(self._schema, name))
        if name not in self._schemas:
            self._schemas[name] = "null"  # Stays if the type has no schema, to try only once.
            made = self.adapter(name).json_schema(by_alias=False, schema_generator=EditSchema)
            self._schemas[name] = to_json(made)
        return json.loads(self._schemas[name])

    def _by_schema(self, name: str, value: Any) -> Any:
        try:
            schema = self._schema_of(name)
        except Exception:
            raise Refusal("invalid_edit", f"{name} cannot be checked against its schema") from None
        try:
            return checked_value(name, value, schema or True)
        except ValueError as error:
            raise Refusal("invalid_edit", str(error)) from None

    def _by_annotation(self, name: str, value: Any, shown: Any) -> Any:
        try:
            typed = validate_as_shown(self.adapter(name), deepcopy(value), shown, name)
            _check_keys(value, typed, name)
            return typed
        except (WrongKeys, WrongClass) as error:
            problem = str(error)
        except ValidationError as error:
            # The error's own text would quote the value, which may be a secret.
            problem = f"{name}: {error.errors()[0]['msg']}"
        except Exception as error:
            problem = f"{name} cannot be checked against its annotation ({type(error).__name__})"
        raise Refusal("invalid_edit", problem)


def _without_sentinels(annotation: Any) -> Any:
    """No JSON stands for a sentinel, and pydantic cannot make a validator for one."""
    if get_origin(annotation) is not Union:
        return annotation
    return reduce(or_, (each for each in get_args(annotation) if not isinstance(each, sentinel)))


def _check_keys(given: Any, typed: Any, path: str) -> None:
    """Raise if validation dropped a key or filled one in, which the approver would not see."""
    if not isinstance(given, _COLLECTIONS):
        return
    if isinstance(typed, RootModel):
        _check_keys(given, typed.root, path)
    elif (names := field_names(type(typed))) is not None:
        keyed = given if isinstance(given, Mapping) else dict(zip(names, given, strict=False))
        _check_fields(keyed, typed, path)
    elif isinstance(given, Mapping) and isinstance(typed, Mapping):
        _check_fields(given, typed, path)
    elif isinstance(typed, Set):
        for item in given:
            _check_member(item, typed, path)
    elif isinstance(typed, list | tuple | deque):
        for index, (item, result) in enumerate(zip(given, typed, strict=False)):
            _check_keys(item, result, f"{path}[{index}]")
    elif isinstance(typed, Iterator) and any(isinstance(item, Mapping) for item in given):
        raise WrongKeys(f"{path} is validated only as the tool reads it, too late for its keys")


def _check_fields(given: Mapping[Any, Any], typed: Any, path: str) -> None:
    renamed, fields = match_keys(given, typed)
    if dataclasses.is_dataclass(typed):
        fields = {f.name: fields[f.name] for f in dataclasses.fields(typed) if f.init}
    named = {renamed[key]: item for key, item in given.items()}
    unknown = [name for name in named if name not in fields]
    WrongKeys.check(path, unknown, [str(name) for name in fields if name not in named])
    for name, item in named.items():
        _check_keys(item, fields[name], f"{path}.{name!s:.100}")


def _check_member(item: Any, members: Set[Any], path: str) -> None:
    """A set has no order, so an item is sound if it has the keys of any member."""
    problem = None
    for member in members:
        try:
            return _check_keys(item, member, f"an item of {path}")
        except WrongKeys as error:
            problem = error
    if problem:
        raise problem
