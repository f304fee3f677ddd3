"""Masks what looks like a credential.

Records outlive the call and reach more people, and a preview shows what no argument holds. So both
guess at secrets that nobody declared.

Every pattern here takes linear time, because it runs over whole arguments.
"""

import re
from collections.abc import Collection
from functools import cache, partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ..base.text import free_key, wellformed
from .secrets import MASK, credential_ending, marks_credential, scrub

_QUOTED_OR_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s&;"']+)"""
_VALUE = re.compile(rf"""(?:[bru](?=["']))?{_QUOTED_OR_WORD}""")
# What cannot be code or a switch: it has no space, bracket or `&`, and is no word such as `false`.
_SETTING = r"""(?i:true|false|none|null|yes|no|on|off)[,"']*$"""
_is_inert = re.compile(rf"""(?:[bru]?["'])?(?!{_SETTING})[\w!#$%*+,./:=?@^~-]+["']?""").fullmatch
# A name and what joins it to its value: `name=`, `name: str = `, `"name": ` or `--name `.
_TYPED = r":[ \t]*+(?:str|bytes|string|Final)[ \t]*+=[ \t]*+"
_JOIN = rf"""=|[ \t]++=(?!=)[ \t]*+|["'][ \t]*+:[ \t]*+|{_TYPED}|:[ \t]++"""
_NAME = re.compile(rf"(?<![\w-])(?:([\w-]++)(?:{_JOIN})|(-[\w-]++)[ \t]++(?!-))")
# An option such as `--no-password` takes no value, so the word after it is no secret.
_SWITCH = re.compile(r"--?(?:no|ask|skip)-")
_CURL_USER = r"(?:-[a-zA-Z]{0,8}[uU]|--(?:proxy-)?user)"
_KEY_STARTS = ("sk-", "sk_live_", "ghp_", "gho_", "github_pat_", "xoxb-", "xoxp-", "AKIA", "AIza")
_KEY_BODY = "[a-zA-Z0-9_-]{16,}"
_PEM_START = "BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_LINE_END = r"(?:\s|\\[rn])*+"
# Only long runs and the last line count, so that the header cannot blank ordinary text after it.
_PEM_BODY = rf"(?:{_LINE_END}[\w+/=]{{16,}}+)++(?:{_LINE_END}[\w+/=]++(?={_LINE_END}-----))?"

# Each pattern runs only on text that holds its clue. Its first group is kept, and the rest masked.
_PATTERNS = [
    (clue, re.compile(pattern))
    for clue, pattern in [
        ("://", r"(://[^/\s:]*:)[^/\s]*(?=@)"),
        ("bearer", r"""(?i)(\bbearer\s+)[^\s"']+"""),
        ("authorization", r"""(?i)(\bauthorization["']?\s*[:=]\s*["']?\w+\s+)[^\s"']+"""),
        ("curl", rf"""((?<!\S){_CURL_USER}[\s=]*+"[^\s:"]*+:)[^"]+"""),
        ("curl", rf"""((?<!\S){_CURL_USER}[\s=]*+'[^\s:']*+:)[^']+"""),
        ("curl", rf"""((?<!\S){_CURL_USER}[\s=]*+[^\s:"']*+:){_QUOTED_OR_WORD}"""),
        ("mysql", rf"((?<!\S)-p){_QUOTED_OR_WORD}"),
        ("sshpass", rf"(\bsshpass\s+-p\s*){_QUOTED_OR_WORD}"),
        ("identified", r"(?i)(\bidentified\s+by\s+)'[^']*'"),
        ("password", r"(?i)(\bpassword\s+)'[^']*'"),
        ("private key", rf"({_PEM_START}{_LINE_END}){_PEM_BODY}"),
        *((start.lower(), rf"(\b{start}){_KEY_BODY}") for start in _KEY_STARTS),
    ]
]
_ALL_CLUES = " ".join(clue for clue, _ in _PATTERNS)
_MARGIN = 1000
# Ends any URL or quotation that a cut has left open, so that its credential is still found.
_CLOSERS = "@\"'"


@cache
def _signs() -> SchemaValidator:
    """Matches wherever a rule of this module could. A new rule needs its sign here.

    Pydantic's regular expressions look for all signs in one pass, far quicker than Python's.
    """
    # What may lie between two words, as itself or as a JSON escape.
    gap = r"(?:[^a-zA-Z]|\\[bfnrt]|\\u[0-9a-f]{4})*"
    name = credential_ending(gap)
    signs = [
        rf"{name}{gap}[=:]",
        rf"-[^ ]*{name}[^a-zA-Z]",
        rf'"-(?:[^"\\]|\\.)*{name}{gap}"',
        r"://[^/ ]*:[^/ ]*@",
        r"(?i:bearer|curl|mysql|sshpass)",
        rf"(?i:password){gap}'",
        # A dot for each i, which Python also matches to the Turkish letters.
        rf"(?i:dent.f.ed){gap}(?i:by)",
        rf"(?i:author.zat.on){gap}[=:]",
        _PEM_START,
        *(start + _KEY_BODY for start in _KEY_STARTS),
    ]
    return SchemaValidator(core_schema.str_schema(pattern="|".join(signs)))


def may_hold_credential(text: str) -> bool:
    """False only if nothing would be masked in this text, or in the value whose JSON it is."""
    return _signs().isinstance_python(wellformed(text))


def redact_start(text: str, length: int) -> str | None:
    """The first characters of `redact(text)`, or None if only the whole text can tell them."""
    window = text[: length + _MARGIN] + _CLOSERS
    start = redact(window)
    # A program's name makes its options credentials, however far away it stands.
    is_settled = start.endswith(_CLOSERS) and start == redact(window, _ALL_CLUES)
    return start[:length] if is_settled and len(start) > length + _MARGIN // 2 else None


def redact(text: str, program: str = "", *, inert_only: bool = False) -> str:
    """Mask the credentials in a text. `program` is the command whose argument it is, if any.

    `inert_only` is for a text that an approver reads. A "value" can run to a quotation mark many
    lines on, and a mask over it would hide code from them.
    """
    if text.isidentifier() or not (program or may_hold_credential(text)):
        return text

    def mask(match: re.Match[str], *, any_value: bool) -> str:
        value = match[0][len(match[1]) :]
        return match[1] + _masked(value) if any_value or _is_inert(value) else match[0]

    clues = f"{program} {text}".lower()
    for clue, pattern in _PATTERNS:
        if clue in clues:
            # A private key's own pattern admits only base64.
            any_value = not inert_only or clue == "private key"
            text = pattern.sub(partial(mask, any_value=any_value), text)
    if "=" not in text and ":" not in text and "-" not in text:
        return text
    pieces: list[str] = []
    done = searched = 0
    for name in _NAME.finditer(text):
        is_secret = marks_credential(name[1]) if name[1] else _takes_credential(name[2])
        if is_secret and name.end() >= searched and (value := _VALUE.match(text, name.end())):
            if not inert_only or _is_inert(value[0]):
                pieces += text[done : value.start()], _masked(value[0])
                done = searched = value.end()
            elif value[0][-1] not in "\"'":
                searched = value.end()  # Or each name in one long word would read it again.
    return "".join(pieces) + text[done:]


def _masked(credential: str) -> str:
    """One mask for each line, so that the lines of a preview keep their numbers."""
    return MASK + f"\n{MASK}" * credential.count("\n")


def redact_value(value: Any, secrets: Collection[str], *, masks_keys: bool) -> Any:
    """A copy of a JSON value without the call's secrets, or anything like a credential."""
    if isinstance(value, str):
        return redact(scrub(value, secrets))
    if isinstance(value, list):
        items = [redact_value(item, secrets, masks_keys=masks_keys) for item in value]
        return _redact_command(items) if all(type(item) is str for item in items) else items
    if not isinstance(value, dict):
        return value
    copy: dict[str, Any] = {}
    for key, item in value.items():
        is_masked = masks_keys and marks_credential(key)
        shown = MASK if is_masked else redact_value(item, secrets, masks_keys=masks_keys)
        copy[free_key(redact(scrub(key, secrets)), copy)] = shown
    return copy


def mask_credentials(value: Any) -> Any:
    """A copy of a text or a JSON value, with what records take for a credential as `***`."""
    return redact_value(value, (), masks_keys=True)


def _redact_command(words: list[str]) -> list[str]:
    """In a command given as a list, an option and its value are separate items."""
    program = " ".join(word[-20:] for word in words[:3])
    redacted = []
    for option, word in zip(["", *words], words, strict=False):
        if word.startswith("-"):
            word = redact(word, program)
        elif option.startswith("-"):
            if _takes_credential(option) or (option == "-p" and program.startswith("sshpass")):
                word = MASK
            elif "curl" in program and ":" in word and re.fullmatch(_CURL_USER, option):
                word = f"{word.partition(':')[0]}:{MASK}"
        redacted.append(word)
    return redacted


def _takes_credential(option: str) -> bool:
    return "=" not in option and marks_credential(option) and not _SWITCH.match(option)
