"""Recognises credentials by name, and removes known secrets from free text."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache

from ..base.text import wellformed

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEY_KINDS = "access|api|auth|client|encryption|license|master|private|secret|signing|ssh"
_NOUNS = "password|passwd|passphrase|passcode|secret|credential|cookie"
_SHORT_NOUNS = "pwd|pass|jwt|bearer|auth"
_SUFFIXES = "again|confirm|confirmation|hash|header|new|old|str|value"
# Only the end of a name counts: `secret_name` and `token_count` are what an approver must see.
_CREDENTIAL = re.compile(
    rf"(?:(?:{_NOUNS})s?|token|authorization"
    rf"|(?:^|_)(?:{_SHORT_NOUNS})|(?:access|api|auth|refresh)_?tokens"
    rf"|(?:{_KEY_KINDS})_?keys?)"
    rf"(?:_(?:{_SUFFIXES}))?$"
)
# Only as a whole name: `facebook_page_token` is a credential.
_CURSOR = re.compile(
    r"(?:(?:next|prev|previous|start|starting)_?)?"
    r"(?:page|paging|pagination|continuation|cursor|sync|next|starting)_?token"
)
# Masking every "a" would wreck the text and protect nothing.
_SHORTEST = 3
# A search for each secret in turn is quickest for a few, but costs secrets times text.
FEW = 100
_PIECE = 64


def marks_credential(name: str) -> bool:
    """True for `password`, `apiKey` and `X-Access-Token`; false for `max_tokens`, `page_token`."""
    return _ends_in_credential(name[-64:])


@lru_cache(maxsize=4096)
def _ends_in_credential(name: str) -> bool:
    words = "_".join(_WORD.findall(name)).lower()
    return _CREDENTIAL.search(words) is not None and not _CURSOR.fullmatch(words)


def credential_ending(gap: str) -> str:
    """A pattern for the end of each name that `marks_credential`, and of some others.

    `gap` is a pattern for what may lie between two words.
    """
    noun = rf"(?i-u:{_NOUNS}|{_SHORT_NOUNS}|token|authorization)"
    key = rf"(?i-u:{_KEY_KINDS}){gap}(?i-u:key)"
    return rf"(?:{noun}|{key})[sS]?(?:{gap}(?i-u:{_SUFFIXES}))?"


class Spellings(tuple[str, ...]):
    """The forms in which secrets may appear in text, longest first, so that no part survives."""

    @cached_property
    def pieces(self) -> dict[str, dict[int, set[str]]]:
        """The forms, cut into pieces of bounded length, by first characters and by length."""
        index: dict[str, dict[int, set[str]]] = {}
        for form in self:
            last = max(len(form) - _PIECE, 0)
            for start in (*range(0, last, _PIECE), last):
                piece = form[start : start + _PIECE]
                index.setdefault(piece[:_SHORTEST], {}).setdefault(len(piece), set()).add(piece)
        return index


def spellings(secrets: Iterable[str]) -> Spellings:
    if isinstance(secrets, Spellings):
        return secrets
    forms = {form for each in secrets for form in (each, wellformed(each), repr(each)[1:-1])}
    long_enough = (form for form in forms if len(form) >= _SHORTEST)
    return Spellings(sorted(long_enough, key=len, reverse=True))


def scrub(text: str, forms: Collection[str]) -> str:
    """Mask each secret in a text. For many texts, make `forms` once, with `spellings`."""
    if len(forms) > FEW:
        return _scrub_in_one_pass(text, spellings(forms))
    for form in forms:
        text = text.replace(form, MASK)
    return text


def _scrub_in_one_pass(text: str, forms: Spellings) -> str:
    index = forms.pieces
    kept: list[str] = []
    done = 0
    for start in range(len(text)):
        if candidates := index.get(text[start : start + _SHORTEST]):
            for length, pieces in candidates.items():
                end = start + length
                if done < end <= len(text) and text[start:end] in pieces:
                    if start > done or not kept:
                        kept += text[done:start], MASK
                    done = end
    return "".join(kept) + text[done:]
