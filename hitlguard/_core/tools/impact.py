"""The predicted effect of a call, from a function or a format string."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from string import Formatter
from typing import Any

from ..arguments.contexts import is_context
from ..arguments.secrets import MASK, marks_credential, scrub
from ..arguments.signature import Binder
from ..arguments.views import Treatments, View, to_json
from ..base.text import MAX_TEXT
from .inputs import CallInput, Impact
from .readers import Reader
from .tool import check_names

# A width or a precision of 10,000 or more, which a nested field lets the model choose.
_HUGE = re.compile(r"\d{5}")
_ATTRIBUTES = re.compile(r"\.(\w+)")


def fit_impact(impact: str | Callable[..., Any], binder: Binder | None) -> Impact:
    if isinstance(impact, str):
        return Template(impact, binder)
    return Reader("impact", impact, binder).read


class Template:
    """A format string, whose result holds no secret.

    Each field is masked before it is formatted, since a format can cut a secret short. The text
    around the fields is left alone, or a model could blank a warning by giving it as a password.
    """

    def __init__(self, text: str, binder: Binder | None) -> None:
        try:
            fields = [field for _, field, _, _ in Formatter().parse(text) if field is not None]
        except ValueError as error:
            raise ValueError(
                f"impact is not a format string ({error}); write {{{{ for {{"
            ) from None
        check_names("impact", [_parameter_of(field) for field in fields], binder)
        self._text, self._fields = text, fields

    def __call__(self, call: CallInput, values: Mapping[str, Any]) -> str:
        return _MaskingFormatter(call).vformat(self._text, (), values)

    def quoted_from_self(self, call: CallInput) -> str | None:
        """What the text quotes from `self`, which the approver's view does not cover."""
        treatments = call.tool.treatments
        fields = [f"{{{f}}}" for f in self._fields if treatments[_parameter_of(f)] == "self"]
        try:
            return _MaskingFormatter(call).vformat("\0".join(fields), (), call.values) or None
        except Exception as error:
            return type(error).__name__


class _MaskingFormatter(Formatter):
    def __init__(self, call: CallInput) -> None:
        self._call = call

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = _parameter_of(field_name)
        whole, treatment = kwargs[name], self._call.tool.treatments[name]
        if treatment == "hidden" or is_context(type(whole)):
            raise KeyError(name)
        if treatment == "secret":
            return MASK, name
        value = super().get_field(field_name, args, kwargs)[0]
        treatment = "plain" if treatment == "self" else treatment
        if treatment == "plain" and any(map(marks_credential, _ATTRIBUTES.findall(field_name))):
            treatment = "credential"
        view = View({name: value}, Treatments({name: treatment}))
        if view.conceals or view.flaw:
            shown = view.arguments[name]
            value = shown if isinstance(shown, str) else to_json(shown)
        # The approver sees a plain argument in full anyway. Anything else may print a secret.
        is_plain = value is whole and type(value) in (str, int, float)
        if not is_plain and (secrets := self._call.secrets()):
            for text in str(value), repr(value):
                # Searching it would cost its length again for each secret.
                if len(text) > MAX_TEXT:
                    return f"<{len(text)} characters>", name
                if (clean := scrub(text, secrets)) != text:
                    return clean, name
        return value, name

    def format_field(self, value: Any, format_spec: str) -> Any:
        if value is MASK:
            return value
        if _HUGE.search(format_spec):
            raise OverflowError("the field would be longer than an impact may be")
        # Written out, Decimal("1e400000000") would take a gigabyte.
        if isinstance(value, Decimal) and abs(value.adjusted()) > MAX_TEXT:
            return str(value)
        return format(value, format_spec)


def _parameter_of(field: str) -> str:
    return field.partition(".")[0].partition("[")[0]
