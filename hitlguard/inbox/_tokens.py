"""Who holds a token, and in which role."""

import builtins
import datetime as dt
import secrets
from typing import Literal, NamedTuple, get_args

from .._core.text import fold, visible
from ..store import ApprovalQueue
from ..store._db.driver import Tx, key_of, to_moment

Role = Literal["reviewer", "agent"]

_MAX_NAME = 100


class Holder(NamedTuple):
    """Someone with access. `has_token` is false for a reviewer who used the first start's link."""

    name: str
    role: Role
    since: dt.datetime
    has_token: bool = True


def new_secret() -> tuple[str, str]:
    """A secret and its digest. With 256 random bits, a slow hash would add nothing."""
    secret = f"hg_{secrets.token_urlsafe(32)}"
    return secret, key_of(secret)


class Tokens:
    """The inbox's tokens, stored hashed in the queue's database. Methods block."""

    def __init__(self, queue: ApprovalQueue) -> None:
        self._database = queue.database

    def add(self, name: str, role: Role) -> str:
        """Return a new token, which cannot be read again. Raises `ValueError` for a name in use."""
        if role not in get_args(Role):
            raise ValueError(f"role must be reviewer or agent, not {role!r}")
        if not _is_name(name):
            raise ValueError(
                f"a name is 1 to {_MAX_NAME} visible characters, with no comma and no space at "
                "either end"
            )
        token, digest = new_secret()

        def job(tx: Tx) -> None:
            tx.lock("tokens")
            # Votes are counted by folded name, so two such holders would be one approver.
            for other in holders(tx):
                if other.has_token and fold(other.name) == fold(name):
                    raise ValueError(f"{other.name} already has a token; revoke it first")
            sql = "INSERT INTO hitlguard_tokens VALUES (?, ?, ?, ?, NULL)"
            tx.change(sql, digest, name, role, tx.now())
            if role == "reviewer":
                tx.change("DELETE FROM hitlguard_links")

        self._database.write(job)
        return token

    def list(self) -> builtins.list[Holder]:
        """Everyone who has access now, by name."""
        return self._database.read(holders)

    def revoke(self, name: str) -> bool:
        """End a name's token, sign-ins and links at once. Returns whether it had any."""

        def job(tx: Tx) -> int:
            tx.lock("tokens")
            sql = "UPDATE hitlguard_tokens SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL"
            return (
                tx.change(sql, tx.now(), name)
                + tx.change("DELETE FROM hitlguard_sign_ins WHERE name = ?", name)
                + tx.change("DELETE FROM hitlguard_links WHERE name = ?", name)
            )

        return self._database.write(job) > 0

    def holder(self, token: str) -> Holder | None:
        """Whose token this is, unless it is unknown or revoked."""
        return self._database.read(lambda tx: holder_of(tx, token))


def holder_of(tx: Tx, token: str) -> Holder | None:
    found = _with_tokens(tx, "AND digest = ?", key_of(token))
    return found[0] if found else None


def holders(tx: Tx) -> list[Holder]:
    linked = tx.rows(
        "SELECT name, min(created_at) FROM hitlguard_sign_ins "
        "WHERE token_digest IS NULL AND expires_at > ? GROUP BY name",
        tx.now(),
    )
    guests = [Holder(name, "reviewer", to_moment(at), has_token=False) for name, at in linked]
    return sorted(_with_tokens(tx) + guests)


def _with_tokens(tx: Tx, test: str = "", *values: str) -> list[Holder]:
    sql = f"SELECT name, role, created_at FROM hitlguard_tokens WHERE revoked_at IS NULL {test}"
    return [Holder(name, role, to_moment(at)) for name, role, at in tx.rows(sql, *values)]


def _is_name(name: object) -> bool:
    # The audit trail joins several approvers' names with commas.
    return (
        isinstance(name, str)
        and 0 < len(name) <= _MAX_NAME
        and name == visible(name).strip()
        and "," not in name
    )
