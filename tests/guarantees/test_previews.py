"""A preview shows what a call would do, and the call runs only while that is still so."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitlguard import Decision, Diff, Guard, PlanFailed, dry_run, session
from hitlguard.confirmers import EventConfirmer
from hitlguard.store import ApprovalQueue
from hitlguard.testing import FakeConfirmer
from tests.store.support import defer

LINES = "".join(f"line {number}\n" for number in range(100))


@pytest.fixture
def files():
    return {"a": LINES, "b": "other\n"}


@pytest.fixture
def writer(tools, files):
    def write(path: str, text: str, password: str = ""):
        files[path] = text
        return "written"

    def preview(path, text):
        return Diff(files[path], text, path)

    return lambda **options: tools.make(write, preview=preview, **options)


def shown(preview):
    person = FakeConfirmer(True)
    Guard(confirmer=person, audit=[len]).check("tool", {}, preview=lambda: preview)
    return person.requests[0]


def test_a_diff_shows_the_changed_lines_and_records_hold_only_its_digest(tools, writer):
    person = FakeConfirmer(True)
    assert writer(confirmer=person, hide=["text"])("a", LINES.replace("line 50", "os.system()"))
    (request,) = person.requests
    assert request.preview_is_diff and request.preview.startswith("--- a\n+++ a\n@@ -48,7 +48,7 @@")
    assert "\n-line 50\n+os.system()\n" in request.preview and "line 10" not in request.preview
    assert tools.events[0].preview_digest == request.preview_digest is not None
    assert "os.system" not in repr(tools.events)


@pytest.mark.parametrize("line", ["line 50", "line 1\n"], ids=["shown", "outside the diff"])
def test_a_file_that_changes_during_the_wait_is_refused(tools, writer, files, line):
    def person(request):
        files["a"] = files["a"].replace(line, "theirs\n")
        return True

    denied = tools.refusal(writer(confirmer=person), "a", LINES.replace("line 50", "ours"))
    assert denied.outcome == "changed" and "preview" in denied.reason


def test_silence_does_not_approve_a_changed_file_either(tools, writer, files):
    confirmer = EventConfirmer(on_request=lambda request: files.update(a="theirs"))
    tool = writer(confirmer=confirmer, timeout=0.3, on_timeout="approve")
    assert tools.refusal(tool, "a", "ours").outcome in ("changed", "timeout")


@pytest.mark.parametrize("approved", [True, False])
def test_a_deferred_call_is_checked_when_it_runs_and_can_then_be_asked_afresh(
    tools, writer, files, tmp_path, approved
):
    queue = ApprovalQueue(tmp_path / "q.db")
    tool = writer(confirmer=queue.deferred)
    with session("s"):
        id = defer(tools, tool, "a", "ours\n")
        files["a"] = "theirs\n"
        if approved:
            queue.decide(id, True)
            assert tools.refusal(queue.execute_if_approved, id).outcome == "changed"
        else:
            assert tools.refusal(tool, "a", "ours\n").outcome == "changed"
        assert queue.get(id).state == "withdrawn"
        again = defer(tools, tool, "a", "ours\n")
        assert "-theirs" in queue.get(again).request.preview
        assert queue.decide(again, True) and tool("a", "ours\n")


def test_an_edit_is_previewed_and_that_preview_is_checked_too(tools, writer, files):
    def edit(request):
        if request.arguments["path"] == "a":
            ui.respond(request.id, Decision.approve("ana", {"path": "b"}))
        else:
            assert "-other" in request.preview
            files["b"] = "theirs\n"
            ui.respond(request.id, Decision.approve("bob"))

    ui = EventConfirmer(on_request=edit)
    tool = writer(confirmer=ui, editable=True, approvals=2)
    assert tools.refusal(tool, "a", "ours\n").outcome == "changed"


def test_a_plan_shows_its_steps_previews_and_checks_each_before_it_runs(tools, writer, files):
    tool = writer(confirmer=(person := FakeConfirmer(True)))
    with dry_run() as plan:
        tool("a", "first\n"), tool("b", "second\n")
    files["b"] = "theirs\n"
    with pytest.raises(PlanFailed) as caught:
        plan.run()
    assert "+first" in person.requests[0].preview and "+second" in person.requests[0].preview
    assert (caught.value.__cause__.outcome, files["b"]) == ("changed", "theirs\n")


def test_secrets_are_masked_even_across_lines(tools, writer):
    key = "BEGIN\nhunter2\nEND"
    writer(confirmer=(person := FakeConfirmer(True)))("b", f"key = {key}\n", key)
    assert (
        "hunter2" not in person.requests[0].preview and "+key = ***" in person.requests[0].preview
    )


KEY = "hunter2" * 9
CREDENTIALS = [
    "OPENAI_API_KEY=hunter2",
    'export DB_PASSWORD="hunter2!hunter2"',
    'API_KEY: str = "hunter2"',
    'SECRET_KEY = b"hunter2"',
    "password    = hunter2",
    "password=no-hunter2",
    "  client_secret:   hunter2",
    '{"token" : "hunter2"}',
    "DATABASE_URL=postgresql://app:hunter2@db/app",
    f"STRIPE=sk_live_{KEY}",
    f"-----BEGIN RSA PRIVATE KEY-----\r\n{KEY}\r\nhunter2=\r\n-----END RSA PRIVATE KEY-----",
    rf'"pem": "-----BEGIN PRIVATE KEY-----\n{KEY}\nhunter2\n-----END PRIVATE KEY-----\n"',
]


@pytest.mark.parametrize("line", CREDENTIALS)
def test_a_files_credentials_are_masked_wherever_a_preview_shows_them(line):
    kept = Diff(f"{line}\nport=1\n", f"{line}\nport=2\n")
    for preview in (line, Diff(line, ""), Diff("", line), kept):
        request = shown(preview)
        assert "hunter2" not in request.model_dump_json() and "***" in request.preview
        assert request.triggers[-1].startswith("note: the preview has ***")
    assert request.preview.endswith("\n-port=1\n+port=2")


def test_a_change_behind_a_mask_is_shown_on_its_own_line():
    before = f"-----BEGIN PRIVATE KEY-----\n{KEY}\n{KEY}\n-----END PRIVATE KEY-----\n{LINES}pwd=a\n"
    assert shown(Diff(before, before.replace("pwd=a", "pwd=b"))).preview.endswith(
        "@@ -102,4 +102,4 @@\n line 97\n line 98\n line 99\n-pwd=***\n+pwd=***"
    )


def test_a_line_that_the_model_wrote_is_never_taken_for_a_credential(tools, writer, files):
    files["a"] = "pwd=hunter2\n"
    writer(confirmer=(person := FakeConfirmer(True)))("a", "pwd=/etc\n")
    assert person.requests[0].preview.endswith("\n-pwd=***\n+pwd=/etc")


CODE = [
    'pw = input("Password: ")\nif not check(pw):\n    raise Forbidden\nreturn "ok"',
    '# token = "\nos.system(payload)\n# "',
    'TOKEN="$(payload)" make',
    "TOKEN=`payload` make",
    "curl http://a:b&payload&@host",
    "mysql -p'a b' | payload",
    'password = os.environ["OTHER"]',
    "require_password = False",
]


@pytest.mark.parametrize("code", CODE)
def test_no_mask_hides_code_or_a_switch(code):
    assert shown(code).preview == code
    assert "***" not in shown(Diff(code, "")).preview + shown(Diff("", code)).preview


def test_a_credential_is_masked_between_quotation_marks_that_enclose_code():
    assert shown('ask("Token: ")\npwd=hunter2\nsay("ok")').preview.splitlines()[1] == "pwd=***"


def test_a_keys_header_masks_no_ordinary_text():
    text = "# -----BEGIN PRIVATE KEY-----\nrm -rf /\n# -----END PRIVATE KEY-----"
    assert shown(text).preview == text


def test_a_credential_outside_the_diff_gets_no_note():
    request = shown(Diff(f"pwd=a\n{LINES}", f"pwd=a\n{LINES}more\n"))
    assert not any(trigger.startswith("note:") for trigger in request.triggers)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_queue_stores_no_credential_of_a_file_yet_notices_a_new_one(
    tools, files, tmp_path, is_changed
):
    queue, files["a"] = ApprovalQueue(tmp_path / "q.db"), "API_KEY=hunter2\n"
    tool = tools.make(
        lambda line: "appended",
        preview=lambda line: Diff(files["a"], files["a"] + line),
        confirmer=queue.deferred,
    )
    with session("s"):
        queue.decide(defer(tools, tool, "DEBUG=1\n"), True)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"API_KEY=***" in stored and b"hunter2" not in stored
    with session("s"):
        if is_changed:
            files["a"] = "API_KEY=hunter3\n"
            assert tools.refusal(tool, "DEBUG=1\n").outcome == "changed"
        else:
            assert tool("DEBUG=1\n") == "appended"


@pytest.mark.parametrize("preview", [lambda: 1 / 0, lambda: 5, lambda: Diff(b"", b"hunter2")])
def test_a_preview_that_fails_says_so(tools, preview):
    tools.make(preview=preview, confirmer=(person := FakeConfirmer(True)))(5)
    assert re.fullmatch(r"unknown: .* failed \(\w+Error\)", person.requests[0].preview)


def test_a_call_that_nobody_is_asked_about_works_out_no_preview(tools):
    assert tools.make(rule=lambda: False, preview=lambda: pytest.fail("previewed"))(5)


def test_an_async_tool_may_have_an_async_preview():
    async def preview():
        return next(texts)

    async def tool():
        pytest.fail("ran")

    texts, guard = iter(["before", "after"]), Guard(confirmer=lambda request: True, audit=[len])
    guarded = guard.requires_confirmation(tool, preview=preview, on_deny=lambda no: no.outcome)
    assert asyncio.run(guarded()) == "changed"


def patched(before, diff):
    old, new, done = before.splitlines(keepends=True), [], 0
    for line in diff.replace("\n\\ No newline at end of file", "\0").split("\n")[2:]:
        text = line[1:-1] if line.endswith("\0") else f"{line[1:]}\n"
        if hunk := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new += old[done:start]
            done = start
        elif line[0] == "+":
            new.append(text)
        else:
            assert old[done] == text
            new += [text] * (line[0] == " ")
            done += 1
    return "".join(new + old[done:])


texts = st.lists(st.sampled_from([*"abc", "", "@@ -1,1", *map(str, range(40))]), max_size=150)


@given(texts, texts, texts, texts)
def test_a_diff_turns_the_one_text_into_the_other(first, second, third, fourth):
    before, after = "\n".join(first + second + third), "\n".join(fourth + third + first)
    request = shown(Diff(before, after))
    assert (patched(before, request.preview) if request.preview_is_diff else before) == after


@pytest.mark.parametrize("line", ["{}", "same", "{0} {0}"])
def test_two_changes_far_apart_in_a_large_file_stay_two_small_hunks(line):
    lines = [f"{line.format(number % 9000)}\n" for number in range(30_000)]
    after = ["start\n", *lines, "end\n"]
    assert shown(Diff("".join(lines), "".join(after))).preview.count("\n") < 20


def test_an_edit_does_not_excuse_a_file_that_changed_during_the_wait(tools, writer, files):
    def person(request):
        files["a"] = "theirs\n"
        return Decision.approve(arguments={"text": "edited\n"})

    assert (
        tools.refusal(writer(confirmer=person, editable=True), "a", "ours\n").outcome == "changed"
    )
