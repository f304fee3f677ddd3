"""The one meaning of "the same call".

The queue and paused runs store what is made here, so a change is a change of stored format.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .secrets import MASK
from .views import Treatments, View, canonical_json, to_json


class CallKey(NamedTuple):
    """Equal for calls that are the same, whatever reason the agent gave."""

    tool: str
    server: str | None
    values: list[str]
    """Fingerprints of what the approver sees, classes included: the call's, then each step's."""
    secrets: str | None
    """A fingerprint of the masked values. It could be guessed, so store only `seal`."""

    def digest(self, *place: object) -> str:
        """Safe to store. It leaves out masked values."""
        return key_of(self.tool, self.server, self.values, place)

    def seal(self, salt: str) -> str | None:
        """A hash of the masked values that is slow on purpose, or None if there are none."""
        if self.secrets is None:
            return None
        return hashlib.scrypt(self.secrets.encode(), salt=salt.encode(), n=2**14, r=8, p=5).hex()


def key_of(*parts: object) -> str:
    return hashlib.sha256(canonical_json(parts).encode()).hexdigest()


def fingerprints(
    values: Mapping[str, Any], view: View, treatments: Treatments
) -> tuple[str, str | None]:
    """Of the arguments that are shown, and of those with a mask if there are any."""
    if not view.inexact:
        return view.fingerprint(), None

    def of(names: Collection[str]) -> str:
        return View({name: values[name] for name in sorted(names)}, treatments).fingerprint()

    masked = {n for n in view.inexact if n in values and MASK in to_json(view.arguments.get(n))}
    return of(values.keys() - masked), of(masked) if masked else None
