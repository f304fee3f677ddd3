"""`unless` exempts the calls that it lists, and no other."""

import enum
import os
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitlguard import Decision, Denied, Guard, Policy, Rule, session
from hitlguard._cli import main

PROMOTED = [{"tool": "act", "by": "ops", "until": "2999-01-01"}]
SMALL = {"x": {"between": [0, 100]}}


class Env(enum.Enum):
    DEV = "dev"


def attempt(policy, arguments, name="act", **options):
    """The tier that a call gets, and its triggers if it asks. Every request is rejected."""
    guard = Guard(policy=policy, confirmer=lambda request: False, audit=[len], notify=len)
    try:
        with guard.declare(name, **options).authorize(arguments) as permit:
            return permit.tier, ""
    except Denied as denied:
        assert denied.outcome == "rejected"
        return 3, "; ".join(denied.request.triggers)


def judge(condition):
    """A promotion lowers a call that fails its condition, and not one that cannot be judged."""
    policy = Policy(tools={"act": {"tier": 3, "unless": {"x": condition}}}, promotions=PROMOTED)
    return lambda value: {1: "exempt", 2: "fails", 3: "unfit"}[attempt(policy, {"x": value})[0]]


def check(condition, **expected):
    verdict = judge(condition)
    for word, values in expected.items():
        assert [(value, verdict(value)) for value in values] == [(value, word) for value in values]


def test_between_takes_finite_numbers_and_includes_its_ends():
    check(
        {"between": [0, 99.99]},
        exempt=[0, -0.0, 1, 99.99, Decimal("99.99")],
        fails=[-1, 99.991, 10**30],
        unfit=[True, False, "5", None, [5], 5j, float("nan"), float("inf"), Decimal("NaN")],
    )
    check({"between": [0, float("inf")]}, exempt=[1e300], unfit=[float("inf")])


def test_one_of_compares_type_and_value():
    check(
        {"one_of": ["dev", 1]},
        exempt=["dev", Env.DEV, 1, 1.0],
        fails=["Dev", "dev ", "dev\n", "1", "", 2],
        unfit=[True, None, ["dev"], b"dev", float("nan")],
    )
    check({"one_of": [False, None]}, exempt=[False, None], fails=[True], unfit=[0, "false"])


def test_matches_tests_the_whole_value():
    check(
        {"matches": "agent/[a-z-]+|dev"},
        exempt=["agent/fix-it", "dev"],
        fails=["agent/a\n", "dev\nmain", "main\ndev", "agent/a b", "mydev", "dev2", ""],
        unfit=[5, None, ["dev"], "dev\ud800"],
    )
    check({"matches": "(?m)^dev$"}, exempt=["dev"], fails=["dev\nmain"])


def test_a_pattern_that_would_backtrack_for_ever_gives_its_answer():
    assert judge({"matches": "(a+)+b"})("a" * 100_000) == "fails"


@pytest.fixture
def work(tmp_path):
    work = tmp_path / "work"
    (work / "a" / "b").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    (work / "file").touch()
    links = {
        "work/out": "other",
        "work/deep": "work/a/b",
        "work/broken": "other/new",
        "work/loop": "work/loop",
        "other/back": "work/a",
        "alias": "work",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    return work


def test_inside_follows_links_and_parent_steps(work):
    def under(*names):
        return [f"{work}/{name}" for name in names]

    check(
        {"inside": work},
        exempt=[work, work / "a", *under("new/é x.txt", "a/../file", "./a//b/", "deep/x")],
        fails=[f"{work}2/x", "/", *under("..", "../other", "new/../../x", "out", "out/x")],
        unfit=under("broken", "loop/x", "file/x", "x" * 300, "a/" * 200, "a\0", "a\n", ".. "),
    )
    # Each is inside by one reading of `..`, or ends inside after leaving.
    check({"inside": work}, fails=under("out/../x", "deep/../out", "deep/../../x", "out/back"))
    check({"inside": work}, unfit=under("$X/y", "%2e%2e/y", "o*/y", "{..,a}/y", "..\\y"))


def test_inside_trusts_no_relative_path(work, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", str(work))
    unfit = ["a", "./a", "~/a", "", Path("a"), f"file://{work}/a", None, [str(work)]]
    check({"inside": "."}, exempt=[f"{work}/a"], fails=["/proc/self/cwd/a"], unfit=unfit)
    check({"inside": "~/a"}, exempt=[f"{work}/a/x"], fails=[f"{work}/x"])


def test_the_folder_may_be_a_link_but_cannot_be_moved_by_one(work):
    alias = work.with_name("alias")
    check({"inside": alias}, exempt=[alias / "x", work / "x"])
    verdict = judge({"inside": work / "later"})
    assert verdict(work / "later" / "x") == "exempt"
    (work / "later").symlink_to(work.with_name("other"))
    assert verdict(work / "later" / "x") == "fails"


def test_a_relative_folder_starts_at_the_policy_file(work, monkeypatch):
    (work / "policy.toml").write_text('tools.act = {tier = 3, unless.x.inside = "./a"}')
    monkeypatch.chdir(work.parent)
    policy = Policy.load("work/policy.toml")
    monkeypatch.chdir(work / "a")
    assert [attempt(policy, {"x": f"{at}/a/x"})[0] for at in (work, work.parent)] == [1, 3]


def test_commands_compares_words():
    check(
        {"commands": ["git status", "ls *", "git show *", "echo '*'"]},
        exempt=[" git  'sta'\"tus\" ", "ls", "ls a 'b; $c' é", "git show HEAD~1", 'echo "*"'],
        fails=["git status -s", "git status x", "git", "'git status'", "lsof", "/bin/ls", "LS"],
        unfit=["", " ", None, ["ls"], "ls " + "a" * 10_000, "PATH=. ls", "ls 'a", "ls 'a\\' b"],
    )
    check({"commands": ["ls *", "echo '*'"]}, fails=["ls -l", "ls a --b", "ls ''-l", "echo a"])


def test_any_shell_syntax_needs_a_person():
    marks = [*";&|<>()`$*?[]{}#!^\\\n\r\t\0", "\u00a0", "\u2003", "\u2028", "\u200b", "\uff1b"]
    quoted = ['"$x"', '"`x`"', '"\\""', '"!!"', "'\n'", "$'x'", "~", "~root", "=sh", "a=~", "a:~"]
    unfit = [f"ls a{mark}" for mark in marks] + [f"ls {word}" for word in quoted]
    check({"commands": ["ls *"]}, unfit=unfit)


@pytest.mark.slow
def test_a_real_shell_passes_an_exempt_command_only_operands(tmp_path):
    verdict, exempt = judge({"commands": ["show *"]}), []

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sampled_from([*"a -'\"\\$;*~=#:\n", "'-'", "' ;'", '"\'"']), max_size=6))
    def collect(pieces):
        if verdict(command := f"show {''.join(pieces)}") == "exempt":
            exempt.append(command)

    collect()
    assert len(exempt) > 10
    (tmp_path / "-option").touch()
    show = 'show() { for word; do case "$word" in -*) echo option;; esac; done; echo ran; }'
    script = "\n".join([show, *exempt])
    env = {"PATH": os.environ["PATH"], "HOME": "-home", "a": "-a"}
    done = subprocess.run(["sh", "-c", script], capture_output=True, cwd=tmp_path, env=env)
    assert (done.stdout, done.stderr) == (b"ran\n" * len(exempt), b"")


def entry(unless=SMALL, tier=3):
    return {"tier": tier, "unless": unless}


def test_every_condition_must_hold_and_the_prompt_names_those_that_do_not():
    unless = {**SMALL, "to": {"matches": "[a-z]+", "one_of": ["ana", "Bo"]}}
    policy = Policy(tools={"act": entry(unless)})
    assert attempt(policy, {"x": 5, "to": "ana", "note": "free"}) == (1, "")
    assert attempt(policy, {"x": 500, "to": "Bo"})[1] == (
        "policy entry 'act': x is not between 0 and 100; to is not a match for [a-z]+"
    )
    assert attempt(policy, {"to": "ana"}) == (3, "policy entry 'act': x is missing")
    assert "x is given again" in attempt(policy, {"x": 5, "X": 500, "to": "ana"})[1]


def test_a_failed_condition_does_not_hide_one_that_needs_a_person():
    policy = Policy(tools={"act": entry({**SMALL, "y": {"one_of": [1]}}, tier=2)})
    assert [attempt(policy, {"x": 500, "y": y})[0] for y in (2, "2")] == [2, 3]


@pytest.mark.parametrize(("name", "options"), [("api_key", {}), ("x", {"secret": ["x"]})])
def test_the_prompt_quotes_neither_a_secret_nor_what_it_should_be(name, options):
    policy = Policy(tools={"act": entry({name: {"one_of": ["right-value"]}})})
    _, triggers = attempt(policy, {name: "given-value"}, **options)
    assert f"{name} is not what the entry allows" in triggers and "-value" not in triggers


def test_a_secret_is_masked_in_another_arguments_condition():
    policy = Policy(tools={"act": entry({"x": {"commands": ["login given-value"]}})})
    _, triggers = attempt(policy, {"x": "ls", "pin": "given-value"}, secret=["pin"])
    assert "login" in triggers and "given-value" not in triggers


def test_a_function_runs_only_when_exempt_and_its_defaults_and_extras_count():
    ran = []
    policy = Policy(tools={"act": entry({**SMALL, "mode": {"one_of": ["dry"]}})})
    guard = Guard(policy=policy, confirmer=lambda request: False, audit=[len], on_deny="return")
    act = guard.protect({"act": lambda x=500, **more: ran.append(x)})["act"]
    for arguments in ({"x": 5}, {"mode": "dry"}, {"x": 6, "mode": "wet"}, {"x": 7, "mode": "dry"}):
        with session(str(arguments)):
            act(**arguments)
    assert ran == [7]
    with pytest.raises(ValueError, match="the policy's unless for act names 'mode'"):
        guard.protect({"act": lambda x: None})


@pytest.mark.parametrize(
    ("others", "options", "tiers"),
    [
        ({}, {}, [1, 3]),
        ({}, {"tier": 1}, [1, 3]),
        ({}, {"tier": 2}, [2, 3]),
        ({}, {"tier": 3}, [3, 3]),
        ({}, {"rule": lambda x: x == 5}, [3, 3]),
        ({}, {"rule": lambda x: False}, [1, 3]),
        ({"*": {"tier": 1}}, {}, [1, 3]),
        ({"*": {"tier": 2}}, {}, [2, 3]),
        ({"*": {"tier": 3}}, {}, [3, 3]),
        ({"a*": entry({"x": {"between": [200, 900]}}, tier=2)}, {}, [2, 3]),
        ({"prod/*": {"tier": 3}}, {"server": "prod"}, [3, 3]),
        ({"prod/*": {"tier": 3}}, {"server": "staging"}, [1, 3]),
    ],
)
def test_unless_lifts_only_its_own_entry(others, options, tiers):
    policy = Policy(tools={"act": entry(), **others})
    assert [attempt(policy, {"x": x}, **options)[0] for x in (5, 500)] == tiers


def test_a_bare_decorator_still_asks_and_the_description_says_so():
    ran = []
    guard = Guard(policy=Policy(tools={"act": entry()}), confirmer=lambda request: False)
    act = guard.requires_confirmation(lambda x: ran.append(x), name="act")
    with pytest.raises(Denied):
        act(5)
    assert not ran and "policy entry 'act' exempt nothing" in guard.describe()[0].why


@pytest.mark.parametrize("key", ["do_it", "do_*"])
@pytest.mark.parametrize("name", ["doIt", "mcp__crm__do_it"])
def test_a_near_match_never_exempts(key, name):
    assert attempt(Policy(tools={key: entry()}, default_tier=1), {"x": 5}, name)[0] == 3


@pytest.mark.parametrize(
    ("key", "server", "name", "tier"),
    [
        ("staging/query", "staging", "query", 1),
        ("staging/query", "staging", "mcp__staging__query", 1),
        ("Staging/*", "staging", "a/b", 1),
        ("*/query", "prod", "query", 1),
        ("io.example/db/query", "io.example/db", "query", 1),
        ("staging/query", None, "staging/query", 1),
        ("staging/query", "prod", "query", 3),
        ("staging/query", None, "query", 3),
        ("staging/*", "staging2", "query", 3),
        ("staging*", "staging", "query", 3),
        ("staging/query", "prod", "staging/query", 3),
        ("staging/*", "prod", "staging\uff0fquery", 3),
        ("*-dev/*", "prod", "a-dev/query", 3),
        ("staging/query", "prod", "mcp__staging__query", 3),
    ],
)
def test_a_key_with_a_server_lowers_only_that_servers_tools(key, server, name, tier):
    assert attempt(Policy(tools={key: {"tier": 1}}), {}, name, server=server)[0] == tier


@pytest.mark.parametrize("name", ["query", "mcp__prod__query"])
@pytest.mark.parametrize("keys", [("query", "prod/query"), ("prod/query", "query")])
def test_of_a_key_with_a_server_and_one_without_the_stricter_wins(keys, name):
    policy = Policy(tools={keys[0]: {"tier": 1}, keys[1]: {"tier": 3}}, default_tier=1)
    assert attempt(policy, {}, name, server="prod")[0] == 3


@pytest.mark.parametrize(
    ("tools", "values", "prompts"),
    [
        ({"do_it": {"tier": 3}}, [500, 500], 2),
        ({"do_it": {"tier": 3, "remember": True}}, [500, 500, 600], 2),
        ({"do_it": {"tier": 3, "remember": ["to"]}}, [500, 600], 1),
        ({"do_it": {**entry(), "remember": ["to"]}}, [500, 600], 1),
        ({"do_it": {**entry(), "remember": ["to"]}}, [500, "600", "600"], 3),
        ({"do_it": {"tier": 3, "remember": True}, "*": {"tier": 1, "remember": False}}, [5, 5], 2),
        ({"doIt": {"tier": 3, "remember": True}}, [500, 500], 2),
    ],
)
def test_remember_comes_from_a_direct_match_and_covers_what_can_be_judged(tools, values, prompts):
    asked = []

    def confirmer(request):
        asked.append(request)
        return Decision.approve(by="ana", remember=True)

    guard = Guard(policy=Policy(tools=tools), confirmer=confirmer, audit=[len])
    with session("chat"):
        for value in values:
            guard.check("do_it", {"x": value, "to": "bo"})
    assert len(asked) == prompts


def test_a_promotion_may_name_a_server():
    policy = Policy(promotions=[{**PROMOTED[0], "tool": "staging/act"}])
    assert [attempt(policy, {}, server=server)[0] for server in ("staging", "prod")] == [2, 3]


def test_a_rule_sees_the_server():
    policy = Policy(rules=[Rule(lambda call: call.server == "prod")], default_tier=1)
    assert [attempt(policy, {}, server=server)[0] for server in ("prod", "dev", None)] == [3, 1, 1]


@pytest.mark.parametrize(
    ("unless", "words"),
    [
        ({}, ": needs an argument with its condition"),
        (["x"], ": needs an argument with its condition"),
        ({"x": {}}, ".x: is empty"),
        ({"between": [0, 1]}, ".between: does not hold options.*amount: {between"),
        ({"x ": {"one_of": [1]}}, ".*is not one name"),
        ({"x": {"oneof": [1]}}, ".x: unknown key 'oneof'; did you mean 'one_of'"),
        ({"x": {"max": 1}}, ".x: unknown key 'max'; the conditions are between"),
        ({"x": {"between": None}}, ".x: 'between' is empty"),
        ({"x": {"between": [0, 1, 0]}}, ".x.between: needs two numbers"),
        ({"x": {"between": [False, True]}}, ".x.between: needs two numbers"),
        ({"x": {"between": [0, float("nan")]}}, ".x.between: needs two numbers"),
        ({"x": {"between": [9, 1]}}, ".x.between: 9 is above 1"),
        ({"x": {"one_of": "dev"}}, ".x.one_of: needs a list"),
        ({"x": {"one_of": []}}, ".x.one_of: needs a list"),
        ({"x": {"one_of": [["a"]]}}, ".x.one_of: an item is not text"),
        ({"x": {"matches": ["a"]}}, ".x.matches: needs one regular expression"),
        ({"x": {"matches": "a)|(b"}}, ".x.matches: .*unopened group"),
        ({"x": {"matches": "(?!main).*"}}, ".x.matches: .*look-around"),
        ({"x": {"inside": ""}}, ".x.inside: needs one folder"),
        ({"x": {"inside": "./work/*"}}, ".x.inside: has a wildcard"),
        ({"x": {"commands": ["*"]}}, ".x.commands: .*give a program"),
        ({"x": {"commands": [" *"]}}, ".x.commands: .*give a program"),
        ({"x": {"commands": ["git * status"]}}, ".x.commands: .*at most a final"),
        ({"x": {"commands": ["ls | wc"]}}, ".x.commands: .*shell syntax"),
        ({"x": {"commands": [True]}}, ".x.commands: True is not text"),
    ],
)
def test_a_mistake_in_a_condition_is_an_error_with_its_place(unless, words):
    with pytest.raises(ValueError, match=f"policy: tools.act.unless{words}"):
        Policy(tools={"act": entry(unless)})


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ({"act": entry(tier=1)}, "unless has no effect at tier 1"),
        ({"act": {"tier": 3, "between": [0, 1]}}, "it belongs to an argument"),
        ({"act": {"tier": 3, "remember": []}}, "act.remember: an empty list would cover every"),
        ({"act": {"tier": 3, "remember": "x"}}, "act.remember: needs true, false or a list"),
        ({"prod/": {"tier": 3}}, "a name on each side of the slash"),
    ],
)
def test_an_entry_that_could_do_nothing_is_an_error(tools, words):
    with pytest.raises(ValueError, match=words):
        Policy(tools=tools)


def test_policy_check_shows_conditions_and_servers(tmp_path, capsys):
    file = tmp_path / "policy.toml"
    text = '[tools]\n"prod/*".tier = 2\npay = {tier = 3, unless.x.between = [0, 100]}\n'
    file.write_text(text)
    assert main(["policy", "check", str(file), "prod/pay", "pay"]) == 0
    shown = "3 tier 3 by policy entry 'pay' unless x is between 0 and 100; otherwise tier"
    assert " ".join(capsys.readouterr().out.split()) == (
        f"TOOL TIER WHY pay {shown} 1 prod/pay {shown} 2 (policy entry 'prod/*')"
    )
    assert main(["policy", "check", str(file)]) == 0
    file.write_text(f'{text}"p*".tier = 3')
    assert main(["policy", "check", str(file)]) == 1
    assert "'pay' never applies; 'p*' is stricter" in capsys.readouterr().out
