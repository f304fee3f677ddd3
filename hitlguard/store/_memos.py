"""What a front end keeps about a request, such as which chat message shows it."""

import json

from ._db.driver import Tx, indexed, pack
from ._entries import is_id

_MAX_LENGTH = 10_000
_THE_MEMO = "WHERE name = ? AND request_id = ?"


def read_all(tx: Tx, name: str) -> dict[str, str]:
    rows = tx.rows("SELECT request_id, memo FROM hitlguard_memos WHERE name = ?", indexed(name))
    return {id: json.loads(memo) for id, memo in rows}


def read(tx: Tx, name: str, id: str) -> str | None:
    sql = f"SELECT memo FROM hitlguard_memos {_THE_MEMO}"
    rows = tx.rows(sql, indexed(name), id) if is_id(id) else []
    return str(json.loads(rows[0][0])) if rows else None


def swap(tx: Tx, name: str, id: str, old: str | None, new: str | None) -> bool:
    """Each case is one statement, so that of several who expect the same memo, one succeeds."""
    if not (isinstance(name, str) and isinstance(old, str | None) and isinstance(new, str | None)):
        raise TypeError("a memo's name is a string, and a memo is a string or None")
    if len(new or "") > _MAX_LENGTH:
        raise ValueError(f"a memo may be at most {_MAX_LENGTH} characters long")
    if old is None and new is None:
        return read(tx, name, id) is None
    if not is_id(id):
        return False
    key = indexed(name), id
    if old is None:
        sql = (
            "INSERT INTO hitlguard_memos SELECT ?, ?, ? "
            "WHERE EXISTS (SELECT 1 FROM hitlguard_requests WHERE id = ?) ON CONFLICT DO NOTHING"
        )
        return tx.change(sql, *key, pack(new), id) == 1
    if new is None:
        sql = f"DELETE FROM hitlguard_memos {_THE_MEMO} AND memo = ?"
        return tx.change(sql, *key, pack(old)) == 1
    sql = f"UPDATE hitlguard_memos SET memo = ? {_THE_MEMO} AND memo = ?"
    return tx.change(sql, pack(new), *key, pack(old)) == 1
