"""Recognises credentials by name, and removes known secrets from free text."""

import re
from collections.abc import Iterable
from functools import lru_cache

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Only the end of a name counts: `secret_name` and `token_count` are what an approver must see.
_CREDENTIAL = re.compile(
    r"(?:(?:password|passwd|passphrase|passcode|secret|credential|cookie)s?|token|authorization"
    r"|(?:^|_)(?:pwd|pass|jwt|bearer|auth)|(?:access|api|auth|refresh)_?tokens"
    r"|(?:access|api|auth|client|encryption|license|master|private|secret|signing|ssh)_?keys?)"
    r"(?:_(?:again|confirm|confirmation|hash|header|new|old|str|value))?$"
)
# Masking every "a" would wreck the text and protect nothing.
_SHORTEST = 3


def marks_credential(name: str) -> bool:
    """True for `password`, `apiKey` and `X-Access-Token`; false for `max_tokens`."""
    return _ends_in_credential(name[-64:])


@lru_cache(maxsize=4096)
def _ends_in_credential(name: str) -> bool:
    return _CREDENTIAL.search("_".join(_WORD.findall(name)).lower()) is not None


def spellings(secrets: Iterable[str]) -> list[str]:
    """The forms in which secrets may appear in text, longest first, so that no part survives."""
    forms = {form for secret in secrets for form in (secret, repr(secret)[1:-1])}
    return sorted((form for form in forms if len(form) >= _SHORTEST), key=len, reverse=True)


def scrub(text: str, forms: Iterable[str]) -> str:
    for form in forms:
        text = text.replace(form, MASK)
    return text
