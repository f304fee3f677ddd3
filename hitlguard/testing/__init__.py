"""Fakes for unit tests. Installing hitlguard also gives pytest the `hitl` fixture."""

from ._fake import TIMEOUT, FakeConfirmer
from ._takeover import Hitl

__all__ = ["TIMEOUT", "FakeConfirmer", "Hitl"]
