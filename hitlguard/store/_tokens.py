"""Who may use an inbox: tokens, signed-in browsers, and the first start's link.

Every secret is stored hashed. Whatever grants or revokes access takes one lock, so that no sign-in
can outlive a revocation.
"""

import builtins
import datetime as dt
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from .._core.base.text import fold, visible
from . import _deciding, _transitions
from ._db.driver import Tx, key_of, pack, to_moment
from ._queue import ApprovalQueue

Role = Literal["reviewer", "agent"]

_MAX_NAME = 100


class Holder(NamedTuple):
    """Someone with access. `has_token` is false for a reviewer who used the first start's link."""

    name: str
    role: Role
    since: dt.datetime
    has_token: bool = True


def _new_secret() -> tuple[str, str]:
    """A secret and its digest. With 256 random bits, a slow hash would add nothing."""
    secret = f"hg_{secrets.token_urlsafe(32)}"
    return secret, key_of(secret)


class Tokens:
    """An inbox's tokens and sign-ins, in the queue's database. Methods block."""

    SIGN_IN_SECONDS = 12 * 3600
    LINK_SECONDS = 15 * 60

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
        token, digest = _new_secret()
        with self._locked() as tx:
            # Votes are counted by folded name, so two such holders would be one approver.
            for other in _holders(tx):
                if other.has_token and fold(other.name) == fold(name):
                    raise ValueError(f"{other.name} already has a token; revoke it first")
            sql = "INSERT INTO hitlguard_tokens VALUES (?, ?, ?, ?, NULL)"
            tx.change(sql, digest, name, role, tx.now())
            if role == "reviewer":
                tx.change("DELETE FROM hitlguard_links")
        return token

    def list(self) -> builtins.list[Holder]:
        """Everyone who has access now, by name."""
        return self._database.read(_holders)

    def revoke(self, name: str) -> bool:
        """End a name's token, sign-ins and links at once. Returns whether it had any.

        An agent's unrun requests are withdrawn, and a reviewer's votes on any stop counting.
        """
        with self._locked() as tx:
            sql = "UPDATE hitlguard_tokens SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL"
            roles = [role for (role,) in tx.rows(f"{sql} RETURNING role", tx.now(), name)]
            ended = tx.change("DELETE FROM hitlguard_sign_ins WHERE name = ?", name)
            ended += tx.change("DELETE FROM hitlguard_links WHERE name = ?", name)
            if "agent" in roles:
                _transitions.withdraw_all(
                    tx, "its agent's token was revoked", "owner = ?", pack(name)
                )
            if ended or "reviewer" in roles:
                _deciding.revoke_votes(tx, name)
        return bool(roles or ended)

    def holder(self, token: str) -> Holder | None:
        """Whose token this is, unless it is unknown or revoked."""
        return self._database.read(lambda tx: _holder_of(tx, token))

    @cached_property
    def cookie_name(self) -> str:
        """Differs by database, because cookies ignore ports and a host may have several inboxes."""
        ((salt,),) = self._database.rows("SELECT salt FROM hitlguard_meta")
        return f"hitlguard_{key_of('cookie', salt)[:8]}"

    def first_link(self, name: str) -> str | None:
        """The secret of a single-use sign-in link, unless some reviewer has a token."""
        secret, digest = _new_secret()
        with self._locked() as tx:
            if any(each.role == "reviewer" and each.has_token for each in _holders(tx)):
                return None
            tx.change("DELETE FROM hitlguard_links")
            end = tx.now() + self.LINK_SECONDS * 10**6
            tx.change("INSERT INTO hitlguard_links VALUES (?, ?, NULL, ?)", digest, name, end)
            return secret

    def sign_in_with_link(self, link: str) -> str | None:
        """Use a link up, and return the secret for a cookie. `None` if it is used or expired."""
        with self._locked() as tx:
            sql = "DELETE FROM hitlguard_links WHERE digest = ? AND expires_at > ? RETURNING name"
            used = tx.rows(sql, key_of(link), tx.now())
            return _sign_in(tx, used[0][0], None) if used else None

    def sign_in(self, token: str) -> str | None:
        """Return the secret for a cookie, or `None` if this is no reviewer's token."""
        with self._locked() as tx:
            holder = _holder_of(tx, token)
            if holder is None or holder.role != "reviewer":
                return None
            return _sign_in(tx, holder.name, key_of(token))

    def signed_in(self, secret: str) -> str | None:
        """The reviewer whose sign-in has this secret, unless it has ended."""
        sql = "SELECT name FROM hitlguard_sign_ins WHERE digest = ? AND expires_at > ?"
        found = self._database.read(lambda tx: tx.rows(sql, key_of(secret), tx.now()))
        return str(found[0][0]) if found else None

    def sign_out(self, secret: str) -> None:
        sql = "DELETE FROM hitlguard_sign_ins WHERE digest = ?"
        self._database.write(lambda tx: tx.change(sql, key_of(secret)))

    @contextmanager
    def _locked(self) -> Iterator[Tx]:
        with self._database.transaction() as tx:
            tx.lock("tokens")
            yield tx


def _sign_in(tx: Tx, name: str, token_digest: str | None) -> str:
    (secret, digest), now = _new_secret(), tx.now()
    tx.change("DELETE FROM hitlguard_sign_ins WHERE expires_at <= ?", now)
    sql = "INSERT INTO hitlguard_sign_ins VALUES (?, ?, ?, ?, ?)"
    tx.change(sql, digest, name, token_digest, now, now + Tokens.SIGN_IN_SECONDS * 10**6)
    return secret


def _holder_of(tx: Tx, token: str) -> Holder | None:
    found = _with_tokens(tx, "AND digest = ?", key_of(token))
    return found[0] if found else None


def _holders(tx: Tx) -> list[Holder]:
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
