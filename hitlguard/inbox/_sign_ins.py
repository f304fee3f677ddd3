"""Browsers that are signed in, and the first start's link. Both are stored hashed."""

from functools import cached_property

from ..store import ApprovalQueue
from ..store._db.driver import Tx, key_of
from ._tokens import holder_of, holders, new_secret

SIGN_IN_SECONDS = 12 * 3600
LINK_SECONDS = 15 * 60


class SignIns:
    """Methods block. Those that sign in return the cookie's value, or `None` to refuse.

    They write under the lock that `Tokens` takes, so no sign-in can outlive a revocation.
    """

    def __init__(self, queue: ApprovalQueue) -> None:
        self._database = queue.database

    @cached_property
    def cookie(self) -> str:
        """Named after the database, because cookies ignore ports and one host may have several."""
        ((salt,),) = self._database.read(lambda tx: tx.rows("SELECT salt FROM hitlguard_meta"))
        return f"hitlguard_{key_of('cookie', salt)[:8]}"

    def first_link(self, name: str) -> str | None:
        """The secret of a single-use link, unless some reviewer has a token."""
        secret, digest = new_secret()

        def job(tx: Tx) -> str | None:
            tx.lock("tokens")
            if any(each.role == "reviewer" and each.has_token for each in holders(tx)):
                return None
            tx.change("DELETE FROM hitlguard_links")
            end = tx.now() + LINK_SECONDS * 10**6
            tx.change("INSERT INTO hitlguard_links VALUES (?, ?, NULL, ?)", digest, name, end)
            return secret

        return self._database.write(job)

    def with_link(self, link: str) -> str | None:
        def job(tx: Tx) -> str | None:
            tx.lock("tokens")
            sql = "DELETE FROM hitlguard_links WHERE digest = ? AND expires_at > ? RETURNING name"
            used = tx.rows(sql, key_of(link), tx.now())
            return _begin(tx, used[0][0], None) if used else None

        return self._database.write(job)

    def with_token(self, token: str) -> str | None:
        def job(tx: Tx) -> str | None:
            tx.lock("tokens")
            holder = holder_of(tx, token)
            if holder is None or holder.role != "reviewer":
                return None
            return _begin(tx, holder.name, key_of(token))

        return self._database.write(job)

    def reviewer(self, secret: str) -> str | None:
        sql = "SELECT name FROM hitlguard_sign_ins WHERE digest = ? AND expires_at > ?"
        found = self._database.read(lambda tx: tx.rows(sql, key_of(secret), tx.now()))
        return str(found[0][0]) if found else None

    def end(self, secret: str) -> None:
        sql = "DELETE FROM hitlguard_sign_ins WHERE digest = ?"
        self._database.write(lambda tx: tx.change(sql, key_of(secret)))


def _begin(tx: Tx, name: str, token_digest: str | None) -> str:
    (secret, digest), now = new_secret(), tx.now()
    tx.change("DELETE FROM hitlguard_sign_ins WHERE expires_at <= ?", now)
    sql = "INSERT INTO hitlguard_sign_ins VALUES (?, ?, ?, ?, ?)"
    tx.change(sql, digest, name, token_digest, now, now + SIGN_IN_SECONDS * 10**6)
    return secret
