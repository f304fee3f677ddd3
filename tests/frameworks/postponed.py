"""A tool whose annotations are strings that only this module can resolve."""

from __future__ import annotations

from typing import Literal

Currency = Literal["EUR", "USD"]


def exchange(amount: int, currency: Currency, tags: list[str] | None = None) -> str:
    """Exchange money.

    Args:
        amount: How much.
        currency: Into what.
        tags: Labels for the books.
    """
    return f"exchanged {amount} {currency}"
