"""Checks an approver's edits against the tool's annotations."""

import json
from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ..errors import Refusal
from .signature import Binder, Unresolved
from .views import to_json


class Editor:
    """Validators for one tool, built on first use because most tools are never edited."""

    def __init__(self, binder: Binder | None) -> None:
        self._binder = binder
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._schemas: dict[str, str] = {}

    def adapter(self, name: str) -> TypeAdapter[Any]:
        """The validator for one parameter. Raises if its annotation cannot be checked."""
        if self._binder is None:
            return TypeAdapter(Any)
        if name not in self._adapters:
            parameter = self._binder.parameters[name]
            annotation = self._binder.annotation(name)
            if annotation is Unresolved:
                raise NameError(name)
            if isinstance(parameter.default, FieldInfo):
                annotation = Annotated[annotation, parameter.default]
            elif parameter.kind is parameter.VAR_POSITIONAL:
                annotation = tuple[annotation, ...]  # type: ignore[valid-type]
            elif parameter.kind is parameter.VAR_KEYWORD:
                annotation = dict[str, annotation]  # type: ignore[valid-type]
            self._adapters[name] = TypeAdapter(annotation)
        return self._adapters[name]

    def schemas(self, names: Collection[str]) -> dict[str, Any]:
        """JSON Schemas, with which a reviewer in another process can check an edit early."""
        for name in names if self._binder else ():
            if name not in self._schemas:
                try:
                    self._schemas[name] = to_json(self.adapter(name).json_schema())
                except Exception:  # Not every type has one. `validate` has the last word anyway.
                    self._schemas[name] = ""
        return {name: json.loads(text) for name in names if (text := self._schemas.get(name))}

    def validate(self, changes: Mapping[str, Any], editable: Collection[str]) -> dict[str, Any]:
        """Return the changes as their annotated types, or raise a `Refusal` that says why not."""
        typed = {}
        for name, value in changes.items():
            if name not in editable:
                raise Refusal("invalid_edit", f"{name!r:.100} is not editable")
            try:
                typed[name] = self.adapter(name).validate_python(deepcopy(value), by_name=True)
            except ValidationError as error:
                # The error's own text would quote the value, which may be a secret.
                problem = error.errors()[0]["msg"]
                raise Refusal("invalid_edit", f"{name}: {problem}") from None
            except Exception as error:
                reason = f"{name} cannot be checked against its annotation ({type(error).__name__})"
                raise Refusal("invalid_edit", reason) from None
        if self._binder and (extras := self._binder.extras) in typed:
            for name in typed[extras].keys() & self._binder.parameters.keys() - {extras}:
                raise Refusal("invalid_edit", f"{extras} cannot set the parameter {name}")
        return typed
