"""The shape of a policy, and error messages that give the place and the likely fix."""

import datetime as dt
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import core_schema

from .._core.base.clock import now, to_seconds
from .._core.base.text import fold, visible
from .conditions import Between, Commands, Condition, Inside, Matches, OneOf
from .names import WILDCARD, is_glob

_SHOWN_ERRORS = 10
# As long as a tool's name may be.
_MAX_NAME = 256
_FLAG = TypeAdapter(bool)


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("needs a number; to require approval, write hitl: true")
    return value


def _one_name(name: str) -> str:
    # What a forgotten comma or a stray indent leaves behind would silently match no tool.
    if re.search(r"[\s,;\"'\u2018\u2019\u201c\u201d]", name) or not name.isprintable():
        raise ValueError(
            f"{name!r} is not one name; give each name its own item, in straight quotes or none"
        )
    return name


def _can_match(name: str) -> str:
    """Refuse the syntax of other rule languages, which would match no tool and say nothing."""
    if re.search(r"[|^$\\{}]|^!", name):
        raise ValueError(
            f"{name!r} can match no tool; give each name its own item, with only *, ? and [abc] "
            "as wildcards"
        )
    if re.search(r"[()]", name):
        raise ValueError(
            f"{name!r} can match no tool, because a key is only a name; "
            "give the name alone, and test the arguments with unless"
        )
    if re.search(r"[\[\]]", WILDCARD.sub("", name)):
        raise ValueError(f"{name!r} has a bracket without its pair")
    return name


def _not_a_server(name: str) -> str:
    if fold(name).startswith("mcp__") and "__" not in name[5:-1] and not is_glob(name):
        raise ValueError(f"{name!r} names a server; for its tools, write {name.rstrip('_')}__*")
    if name.startswith("/") or name.endswith("/"):
        raise ValueError(f"{name!r} needs a name on each side of the slash, such as prod/*")
    return name


def _plain_word(keyword: str) -> str:
    if is_glob(keyword):
        raise ValueError(f"{keyword!r} already matches anywhere in a name; put globs under tools")
    return keyword


def _no_glob(name: str) -> str:
    if is_glob(name):
        raise ValueError("a promotion is for one tool; give its exact name")
    return name


def _seconds(value: object) -> object:
    return value.total_seconds() if isinstance(value, dt.timedelta) else _no_flag(value)


def _flag_or_names(value: object) -> object:
    try:
        return _FLAG.validate_python(value) if isinstance(value, str) else value
    except ValidationError:
        raise ValueError("needs true, false or a list of parameters, such as [to]") from None


def _some_names(value: object) -> object:
    if value == frozenset():
        raise ValueError("an empty list would cover every call; write true, or name parameters")
    return value


def _inside(value: object, info: ValidationInfo) -> Inside:
    return Inside(value, str(info.context))


def _some_arguments(value: object) -> object:
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"needs an argument with its condition, like {{{Conditions.example}}}")
    return value


def _day(value: object) -> object:
    if not isinstance(value, dt.date) and not re.fullmatch(r"\d{4}-\d\d-\d\d", str(value).strip()):
        raise ValueError(f"write the date as year-month-day, such as 2027-06-30, not {value!r}")
    return value.strip() if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Name = Annotated[Text, AfterValidator(_one_name)]
Pattern = Annotated[Name, Field(max_length=_MAX_NAME), AfterValidator(_can_match)]
ToolName = Annotated[Pattern, AfterValidator(_not_a_server)]
# Not stripped, or one of two names that differ by a space would lose its conditions.
Argument = Annotated[str, Field(min_length=1), AfterValidator(_one_name)]
FlagOrNames = Annotated[bool | frozenset[Name] | None, BeforeValidator(_flag_or_names)]
Tier = Annotated[int, Field(ge=1, le=3), BeforeValidator(_no_flag)]
Seconds = Annotated[
    float, BeforeValidator(_seconds), AfterValidator(lambda value: to_seconds("timeout", value))
]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)
    example: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> dict[str, Any]:
        if not isinstance(given, Mapping) or not given:
            found = "is empty" if given in (None, {}) else "does not hold options"
            raise ValueError(f"{found}; check its indentation, or write it like {cls.example}")
        section: dict[str, Any] = {}
        for key, value in given.items():
            name = fold(str(key))
            if name not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {_likely_fix(name, cls.model_fields)}")
            if name in section:
                raise ValueError(f"the key {key!r} is repeated; keep one")
            if value is None:
                raise ValueError(f"{key!r} is empty; give it a value, or indent what is under it")
            section[name] = value
        return section


class Conditions(_Section):
    """Those of one argument."""

    example = "amount: {between: [0, 100]}"

    between: Annotated[Any, AfterValidator(Between)] = None
    one_of: Annotated[Any, AfterValidator(OneOf)] = None
    matches: Annotated[Any, AfterValidator(Matches)] = None
    inside: Annotated[Any, AfterValidator(_inside)] = None
    commands: Annotated[Any, AfterValidator(Commands)] = None

    def given(self) -> list[Condition]:
        return [condition for _, condition in self if condition is not None]


class Entry(_Section):
    example = "{hitl: true} or {tier: 2}"

    hitl: bool | None = None
    tier: Tier | None = None
    editable: FlagOrNames = None
    remember: Annotated[FlagOrNames, AfterValidator(_some_names)] = None
    timeout: Seconds | None = None
    approvers: Annotated[frozenset[Text], Field(min_length=1)] | None = None
    approvals: Annotated[int, Field(ge=1), BeforeValidator(_no_flag)] | None = None
    group: Text | None = None
    impact: Text | None = None
    unless: Annotated[dict[Argument, Conditions], BeforeValidator(_some_arguments)] = {}

    @model_validator(mode="after")
    def _check_tier(self) -> Self:
        if self.hitl is None and self.tier is None:
            raise ValueError("gives no tier; add hitl: true, or tier: 1, 2 or 3")
        if self.hitl is not None and self.tier is not None and self.hitl != (self.tier == 3):
            raise ValueError(f"hitl contradicts tier: {self.tier}; keep one of them")
        if self.unless and self.ceiling == 1:
            raise ValueError("unless has no effect at tier 1; give the tier of the other calls")
        return self

    @property
    def ceiling(self) -> int:
        """The tier of a call that `unless` does not exempt."""
        return self.tier or (3 if self.hitl else 1)

    @property
    def floor(self) -> int:
        return 1 if self.unless else self.ceiling

    @property
    def options(self) -> dict[str, Any]:
        names = self.model_fields_set - {"hitl", "tier", "unless"}
        return {name: getattr(self, name) for name in names}

    def parameters(self) -> list[tuple[str, str]]:
        """Each parameter that the entry names, after the key that names it."""
        lists = [(key, value) for key, value in self if key in ("editable", "unless")]
        return [(k, name) for k, names in lists if isinstance(names, Collection) for name in names]


# Given outright, because pydantic does not know the `date` class of a clock that a test has frozen.
_DATE = GetPydanticSchema(lambda *_: core_schema.date_schema())


class Promotion(_Section):
    """Lowers a tool from tier 3 to tier 2, through the day `until` in UTC."""

    example = "{tool: restart, by: ops, until: 2027-06-30}"

    tool: Annotated[ToolName, AfterValidator(_no_glob)]
    by: Text
    until: Annotated[dt.date, _DATE, BeforeValidator(_day)]
    reason: Text | None = None

    def is_active(self) -> bool:
        return now().date() <= self.until


def _check_tools(tools: object) -> object:
    seen = set()
    for key in tools if isinstance(tools, Mapping) else ():
        name = fold(str(key))
        if name in seen:
            raise ValueError(f"the tool {key!r} is repeated; keep one entry")
        seen.add(name)
        is_option = name in Entry.model_fields or name in Document.model_fields
        if is_option and isinstance(tools, Mapping) and not isinstance(tools[key], Mapping):
            raise ValueError(f"{key!r} is not a tool; {_likely_fix(name, ())}")
    return tools


class Document(_Section):
    example = "tools: {send_email: {hitl: true}}"

    default_tier: Tier = 3
    keywords: tuple[Annotated[Pattern, AfterValidator(_plain_word)], ...] = ()
    tools: Annotated[dict[ToolName, Entry], BeforeValidator(_check_tools)] = {}
    promotions: tuple[Promotion, ...] = ()


def _likely_fix(name: str, allowed: Collection[str]) -> str:
    if name == "rules":
        return "rules are code, so pass them as Policy.load(path, rules=[...])"
    if name in Document.model_fields:
        return "it belongs at the top level: unindent it, or in TOML move it above the first table"
    if name in Entry.model_fields:
        return "it belongs to a tool: indent it under the tool's name"
    if name in Conditions.model_fields:
        return f"it belongs to an argument, like unless: {{{Conditions.example}}}"
    if close := get_close_matches(name[:100], allowed, n=1):
        return f"did you mean {close[0]!r}?"
    if "between" in allowed:
        return f"the conditions are {', '.join(allowed)}"
    return f"the keys here are {', '.join(allowed)}; a tool's name goes directly under tools"


def validate(document: object, source: str, folder: str) -> Document:
    """`folder` is where a relative `inside` starts."""
    try:
        return Document.model_validate(document, context=folder)
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors()[:_SHOWN_ERRORS]:
            # Pydantic adds the members of a union to the path, and users did not write those.
            path = [str(key) for key in error["loc"] if not re.match(r"bool$|\w*\[", str(key))]
            problem = error["msg"].removeprefix("Value error, ")
            if error["type"] in ("tuple_type", "frozen_set_type"):
                problem = "needs a list, such as [one, two]"
            elif error["type"] == "dict_type":
                problem = f"needs names with their options, like {Document.example}"
            lines.append(visible(f"{source}: {'.'.join(path) or 'top level'}: {problem}"[:1000]))
        raise ValueError("\n".join(lines)) from None
