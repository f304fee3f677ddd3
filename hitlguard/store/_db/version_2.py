"""What version 2 adds. Once it is released, a further change needs a version 3."""

from .driver import Statements

# How to recognise a role by its grants: a privilege, and the column of the requests that it is on.
_AGENTS = "('INSERT', 'request')"
_REVIEWERS = "('UPDATE', 'votes')"
_CLEANERS = "('DELETE', 'request')"


def _for_roles(statement: str, *kinds: str) -> str:
    """Run a GRANT or a REVOKE for each role of these kinds, so that it goes on working."""
    return f"""
DO $$ DECLARE name text; BEGIN
    FOR name IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid, aclexplode(relacl || attacl)
        WHERE pg_class.oid = 'hitlguard_requests'::regclass AND grantee <> relowner
            AND (privilege_type, attname) IN ({", ".join(kinds)})
    LOOP EXECUTE '{statement} ' || name; END LOOP;
END $$
"""


# Without this lock, a change by a process of the earlier release could deadlock with the migration.
_LOCK = Statements("", postgres=["LOCK TABLE hitlguard_requests"])


# Session state.

_SESSIONS = Statements(
    """
CREATE TABLE hitlguard_sessions (
    digest {key} PRIMARY KEY,
    owner TEXT,
    used_at BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    state TEXT NOT NULL
);
CREATE INDEX hitlguard_requests_joinable ON hitlguard_requests (scope) WHERE call_key IS NOT NULL;
CREATE INDEX hitlguard_requests_by_owner ON hitlguard_requests (owner, expires_at, scope)
    WHERE state = 'pending' AND owner IS NOT NULL
""",
    postgres=[
        _for_roles("GRANT SELECT, INSERT, UPDATE ON hitlguard_sessions TO", _AGENTS, _REVIEWERS),
        # With this grant of version 1, an agent could make a used answer usable again.
        _for_roles("REVOKE DELETE ON hitlguard_used_keys FROM", _AGENTS),
        _for_roles("GRANT SELECT, DELETE ON hitlguard_sessions, hitlguard_used_keys TO", _CLEANERS),
    ],
)


# The endings of requests.

# Grants can keep a role from a column, but not from some of its values.
_AGENT_MOVES = (
    "'pending expired', 'pending withdrawn', 'approved delivered', 'approved expired', "
    "'approved pending', 'approved running', 'approved withdrawn', 'running delivered', "
    "'running failed', 'running succeeded', 'delivered failed', 'delivered succeeded', "
    "'expired unanswered', 'withdrawn unanswered', 'unanswered withdrawn'"
)
_CHECK_MOVE = f"""
CREATE OR REPLACE FUNCTION hitlguard_check_move() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_column_privilege(TG_RELID, 'votes', 'UPDATE') THEN
        RETURN NEW;
    ELSIF TG_OP = 'INSERT' THEN
        IF NEW.state = 'pending' AND NEW.votes = '[]' AND NEW.round >= 1 THEN RETURN NEW; END IF;
    ELSIF NEW.state = OLD.state OR OLD.state || ' ' || NEW.state IN ({_AGENT_MOVES}) THEN
        RETURN NEW;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = 'permission denied: this role cannot decide';
END $$
"""
# Requests that had ended already are left out, or the listeners would get them all at once.
_STILL_TO_REPORT = (
    "UPDATE hitlguard_requests SET reported = 0 "
    "WHERE state IN ('pending', 'approved') AND deferred = 1 AND expires_at > 1000000 * "
)

_ENDINGS = Statements(
    """
ALTER TABLE hitlguard_requests ADD COLUMN stamp BIGINT;
ALTER TABLE hitlguard_requests ADD COLUMN started_at BIGINT;
ALTER TABLE hitlguard_requests ADD COLUMN ran_key TEXT;
ALTER TABLE hitlguard_requests ADD COLUMN reported INTEGER;
ALTER TABLE hitlguard_requests ADD COLUMN in_journal INTEGER;
UPDATE hitlguard_requests SET stamp = seq WHERE state IN ('pending', 'approved', 'running');
CREATE INDEX hitlguard_requests_by_stamp ON hitlguard_requests (stamp);
CREATE INDEX hitlguard_requests_to_report ON hitlguard_requests (tool) WHERE reported >= 0;
CREATE INDEX hitlguard_requests_by_run ON hitlguard_requests (ran_key) WHERE ran_key IS NOT NULL;

CREATE TABLE hitlguard_memos (
    name {key} NOT NULL,
    request_id {key} NOT NULL,
    memo TEXT NOT NULL,
    PRIMARY KEY (name, request_id)
)
""",
    sqlite=[_STILL_TO_REPORT + "strftime('%s', 'now')"],
    postgres=[
        _STILL_TO_REPORT + "extract(epoch FROM now())",
        _CHECK_MOVE,
        "DROP TRIGGER IF EXISTS hitlguard_check_move ON hitlguard_requests",
        "CREATE TRIGGER hitlguard_check_move BEFORE INSERT OR UPDATE ON hitlguard_requests "
        "FOR EACH ROW EXECUTE FUNCTION hitlguard_check_move()",
        _for_roles(
            "GRANT UPDATE (stamp, started_at, ran_key, reported, in_journal) "
            "ON hitlguard_requests TO",
            _AGENTS,
        ),
        _for_roles("GRANT UPDATE (stamp, in_journal) ON hitlguard_requests TO", _REVIEWERS),
        _for_roles("GRANT SELECT, INSERT, UPDATE, DELETE ON hitlguard_memos TO", _REVIEWERS),
    ],
)


# The short forms of large requests, for lists.

_SHORT_FORMS = Statements(
    "ALTER TABLE hitlguard_requests ADD COLUMN short_form TEXT",
    # SQLite reaches a column only through all that come before it, unless an index holds a copy.
    sqlite=[
        "CREATE INDEX hitlguard_requests_short_forms ON hitlguard_requests (id, short_form) "
        "WHERE short_form IS NOT NULL"
    ],
)


STATEMENTS = [_LOCK, _SESSIONS, _ENDINGS, _SHORT_FORMS]
