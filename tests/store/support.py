import contextlib
import datetime as dt
import os
import sqlite3
import time

from hitlguard import AuditEvent, Decision, Pending, Request


def eventually(look, seconds=30):
    """Poll for something that gives no signal, such as another process's row."""
    end = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.005)
    return found


def asked(queue):
    """Wait for an open request, and return its id."""
    return eventually(queue.pending)[0].id


def defer(tools, tool, /, *args, **kwargs):
    pending = tools.refusal(tool, *args, **kwargs)
    assert isinstance(pending, Pending), pending
    return pending.request.id


def yes(by="ann", **arguments):
    return Decision.approve(by, arguments or None)


def bare(**fields):
    """A request as it would arrive from elsewhere."""
    usual = {
        "id": os.urandom(8).hex(),
        "tool": "transfer",
        "arguments": {"amount": 5},
        "created_at": dt.datetime.now(dt.UTC),
    }
    return Request(**{**usual, **fields})


def event(type="approved", tool="transfer", **fields):
    fields = {"by": "ann", "response_ms": 30_000.0, **fields}
    return AuditEvent(type, dt.datetime.now(dt.UTC), os.urandom(8).hex(), tool, 3, {}, **fields)


def fill(journal, count, **fields):
    for write in [journal.submit(event(**fields)) for _ in range(count)]:
        write.result()


def connect(url):
    """A connection that goes round the library, as an administrator's would."""
    if not url.startswith("postgresql"):
        return contextlib.closing(sqlite3.connect(url, isolation_level=None, timeout=30))
    import psycopg

    return psycopg.connect(url, autocommit=True)


def sql(url, statement):
    with connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def age(url, seconds):
    """Move every request into the past, since nothing can move a server's clock."""
    shift = ", ".join(
        f"{column} = {column} - {seconds * 10**6}"
        for column in ("asked_at", "expires_at", "alive_until")
    )
    sql(url, f"UPDATE hitlguard_requests SET {shift}")
