"""The tables of the first schema. Databases were made from them, so they never change.

Its PostgreSQL trigger is left out, because version 2 replaces that in the same transaction.
"""

from .driver import Statements

_TABLES = """
CREATE TABLE hitlguard_meta (version INTEGER NOT NULL, salt TEXT NOT NULL);

CREATE TABLE hitlguard_requests (
    seq {serial},
    id {key} NOT NULL,
    round INTEGER NOT NULL,
    state TEXT NOT NULL,
    owner TEXT,
    tool TEXT NOT NULL,
    session_id TEXT,
    user_name TEXT,
    scope TEXT,
    call_key TEXT,
    deferred INTEGER NOT NULL,
    asked_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    runner TEXT,
    alive_until BIGINT,
    note TEXT,
    terms TEXT NOT NULL,
    votes TEXT NOT NULL,
    recipe TEXT,
    request TEXT NOT NULL,
    UNIQUE (id, round)
);
CREATE INDEX hitlguard_requests_by_state ON hitlguard_requests (state, expires_at, seq);
CREATE INDEX hitlguard_requests_by_session ON hitlguard_requests (session_id)
    WHERE session_id IS NOT NULL;
CREATE UNIQUE INDEX hitlguard_requests_by_call ON hitlguard_requests (call_key)
    WHERE call_key IS NOT NULL;

CREATE TABLE hitlguard_stops (scope {key} PRIMARY KEY, request_id TEXT NOT NULL);

CREATE TABLE hitlguard_used_keys (digest {key} PRIMARY KEY, kept_until BIGINT NOT NULL);
CREATE INDEX hitlguard_used_keys_by_age ON hitlguard_used_keys (kept_until);

CREATE TABLE hitlguard_chains (
    writer {key} PRIMARY KEY,
    base BIGINT NOT NULL DEFAULT 0,
    base_hash TEXT NOT NULL DEFAULT '',
    head BIGINT NOT NULL,
    head_hash TEXT NOT NULL
);
CREATE TABLE hitlguard_journal (
    writer {key} NOT NULL,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL,
    type TEXT NOT NULL,
    tool TEXT NOT NULL,
    request_id {key} NOT NULL,
    session_id TEXT,
    event TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (writer, number)
);
CREATE INDEX hitlguard_journal_by_time ON hitlguard_journal (at, writer, number);
CREATE INDEX hitlguard_journal_by_request ON hitlguard_journal (request_id);

CREATE TABLE hitlguard_tokens (
    digest {key} PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE UNIQUE INDEX hitlguard_tokens_by_name ON hitlguard_tokens (name) WHERE revoked_at IS NULL;
CREATE TABLE hitlguard_links (
    digest {key} PRIMARY KEY,
    name TEXT NOT NULL,
    token_digest TEXT,
    expires_at BIGINT NOT NULL
);
CREATE TABLE hitlguard_sign_ins (
    digest {key} PRIMARY KEY,
    name TEXT NOT NULL,
    token_digest TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
)
"""

_CHANGES = "CREATE TABLE hitlguard_changes (seq INTEGER PRIMARY KEY, id TEXT NOT NULL)"

STATEMENTS = [Statements(_TABLES, sqlite=[_CHANGES])]
