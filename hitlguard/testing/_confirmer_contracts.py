"""What every confirmer must do. Each test guards a real tool, and plays the person who is asked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from pydantic import SecretStr

from .. import Decision, Request
from ..ext import AnyConfirmer, to_confirmer
from ._calls import MAX_WAIT_SECONDS, expect, result_of, start
from ._sample import Archive, Purge, SampleTool

_YES = Decision.approve()
_SECRET = SecretStr("correct-horse")
_NEW_ID = Decision.approve(arguments={"old": {"id": 2}})
Act = Callable[[], object]


class _Contract(ABC):
    keeps_bad_edits_open: ClassVar[bool] = True
    """Whether a person can try again after a bad edit. If not, the edit must refuse the call."""

    @abstractmethod
    def make_confirmer(self) -> AnyConfirmer:
        """A confirmer with no open request. `see` and `answer` act on the one made last."""

    @abstractmethod
    def see(self) -> str:
        """Wait until a request is shown, and return all the text that the person sees."""

    @abstractmethod
    def answer(self, decision: Decision) -> object:
        """Answer the request that was seen last. Return whether the answer was taken."""

    def call(self, tool: Callable[..., Any], arguments: Mapping[str, Any]) -> object:
        """Call the tool, which may be async. Override this to call it inside a framework.

        The tool takes the framework's context as `context=`.
        """
        return result_of(tool(**arguments))

    @abstractmethod
    def _ask(self, tool: SampleTool, act: Act) -> str:
        """Make a call, act once it is shown, and see it to its end. Returns what was shown."""

    def _call(self, tool: SampleTool, **other: Any) -> None:
        self.call(tool.function, {**tool.arguments, **other})

    def _answered(self, decision: Decision, **options: Any) -> SampleTool:
        tool = SampleTool(self.make_confirmer(), **options)
        self._ask(tool, partial(self.answer, decision))
        return tool

    def test_a_yes_runs_a_sync_or_an_async_tool_once(self) -> None:
        for is_async in (False, True):
            self._answered(_YES, is_async=is_async).expect_one_run()

    def test_a_no_runs_nothing_and_its_reason_reaches_the_model(self) -> None:
        for is_async in (False, True):
            tool = self._answered(Decision.deny("not today"), is_async=is_async)
            tool.expect_no_run(*_REJECTED)
            expect(tool.denied and tool.denied.reason, "not today", "the reason")

    def test_the_person_sees_each_argument_and_its_class_but_no_secret(self) -> None:
        tool = SampleTool(self.make_confirmer(), phrase=_SECRET)
        shown = self._ask(tool, partial(self.answer, Decision.deny()))
        missing = [
            text for text in ("deploy", "4711", "9.50", "blue", "Archive") if text not in shown
        ]
        expect(missing, [], "what the person could not see")
        expect(_SECRET.get_secret_value() in shown, False, "whether the person saw a secret")

    def test_a_preview_is_shown_and_a_yes_to_it_runs_the_tool(self) -> None:
        tool = SampleTool(self.make_confirmer(), preview=lambda: "restarts-eleven-pods")
        shown = self._ask(tool, partial(self.answer, _YES))
        expect("restarts-eleven-pods" in shown, True, "whether the person saw the preview")
        tool.expect_one_run()

    def test_an_edit_runs_in_the_tools_types(self) -> None:
        self._answered(Decision.approve(arguments={"replicas": "3"})).expect_one_run(replicas=3)

    def test_a_bad_edit_is_never_taken_for_an_approval(self) -> None:
        edits = [{"replicas": "many"}, *({"budget": text} for text in ("1,000", "abc", "-50"))]
        bad = [Decision.approve(arguments=edit) for edit in edits]
        if not self.keeps_bad_edits_open:
            for decision in bad:
                self._answered(decision).expect_no_run("invalid_edit")
            return

        def try_each_and_then_a_good_one() -> None:
            for decision in bad:
                expect(
                    bool(self.answer(decision)), False, f"whether {decision.arguments} was taken"
                )
            good = Decision.approve(arguments={"replicas": 3})
            expect(bool(self.answer(good)), True, "whether a good edit was taken after bad ones")

        tool = SampleTool(self.make_confirmer())
        self._ask(tool, try_each_and_then_a_good_one)
        tool.expect_one_run(replicas=3)

    def test_a_subclass_that_overrides_call_has_the_last_word(self) -> None:
        confirmer = to_confirmer(self.make_confirmer())

        def veto(self: object, request: Request) -> bool:
            return False

        confirmer.__class__ = type("Vetoing", (type(confirmer),), {"__call__": veto})
        tool = SampleTool(confirmer)
        self._call(tool)
        tool.expect_no_run("rejected")


# A guard that has heard the no by itself refuses the call as a repeat.
_REJECTED = ("rejected", "repeat")


class ConfirmerContract(_Contract):
    """For a confirmer whose calls wait. Subclass it as `Test...`, and write the three methods."""

    def _ask(self, tool: SampleTool, act: Act) -> str:
        running = start(partial(self._call, tool))
        shown = self.see()
        tool.expect_no_run("pending")
        act()
        running.result(MAX_WAIT_SECONDS)
        return shown

    def test_an_edit_keeps_the_class_that_was_shown(self) -> None:
        self._answered(_NEW_ID, old=Purge(1)).expect_one_run(old=Purge(2))

    def test_silence_is_a_timeout(self) -> None:
        self._expect_a_timeout(self.make_confirmer())

    def test_silence_is_a_timeout_inside_a_callback_too(self) -> None:
        inner = to_confirmer(self.make_confirmer())
        self._expect_a_timeout(lambda request: inner(request))

    def _expect_a_timeout(self, confirmer: AnyConfirmer) -> None:
        tool = SampleTool(confirmer, timeout=0.1)
        start(partial(self._call, tool)).result(MAX_WAIT_SECONDS)
        tool.expect_no_run("timeout")


class DurableConfirmerContract(_Contract):
    """For a confirmer whose calls end as pending, and get their answer when they are made again."""

    def _ask(self, tool: SampleTool, act: Act) -> str:
        shown = self._defer(tool, act)
        self._call(tool)
        return shown

    def _defer(self, tool: SampleTool, act: Act) -> str:
        self._call(tool)
        tool.expect_no_run("pending")
        shown = self.see()
        act()
        return shown

    def _waiting_with(self, decision: Decision, **options: Any) -> SampleTool:
        tool = SampleTool(self.make_confirmer(), **options)
        self._defer(tool, partial(self.answer, decision))
        return tool

    def test_an_edit_keeps_the_class_that_was_shown_or_the_call_is_not_held(self) -> None:
        tool = SampleTool(self.make_confirmer(), old=Purge(1))
        self._call(tool)
        # A confirmer that rebuilds calls from JSON cannot tell this one from an Archive.
        if tool.denied and tool.denied.outcome != "pending":
            return tool.expect_no_run("error")
        self.see()
        self.answer(_NEW_ID)
        self._call(tool)
        tool.expect_one_run(old=Purge(2))

    def test_an_approval_works_once(self) -> None:
        tool = self._answered(_YES)
        self._call(tool)
        expect(len(tool.runs), 1, "runs of a call that was made twice after one yes")

    def test_of_two_calls_that_find_one_approval_only_one_runs(self) -> None:
        tool = self._waiting_with(_YES)

        # A rule runs after `find` and before `claim`, so the second call overtakes the first.
        def overtake() -> bool:
            tool.rule = lambda: True
            with suppress(Exception):
                tool.function(**tool.last_arguments)
            return True

        tool.rule = overtake
        self._call(tool)
        expect(len(tool.runs), 1, "runs of two calls that raced for one yes")

    def test_an_approval_is_not_for_another_value_class_or_secret(self) -> None:
        others: list[dict[str, Any]] = [
            {"replicas": 1},
            {"old": Purge(1)},
            {"phrase": SecretStr("another")},
        ]
        for other in others:
            tool = self._waiting_with(_YES, phrase=_SECRET if "phrase" in other else None)
            self._call(tool, **other)
            tool.expect_no_run("pending", "error")

    def test_an_approval_is_not_for_another_session(self) -> None:
        tool = self._waiting_with(_YES)
        tool.session_id += "-other"
        self._call(tool)
        tool.expect_no_run("pending")

    def test_a_no_holds_although_the_rule_now_exempts_the_call(self) -> None:
        tool = self._waiting_with(Decision.deny())
        tool.rule = lambda: False
        self._call(tool)
        tool.expect_no_run(*_REJECTED)


class TypedEditContract(_Contract):
    """Add it as a further base class, for a confirmer in which people type new values."""

    @abstractmethod
    def type_in(self, texts: Mapping[str, str]) -> object:
        """Type each text as the new value of its argument, and approve."""

    def test_typed_text_means_what_it_means_in_every_display(self) -> None:
        for text, meant in [("007", "007"), ("true", "true"), ('"a\\nb"', "a\nb")]:
            tool = SampleTool(self.make_confirmer())
            self._ask(tool, partial(self.type_in, {"tag": text, "old": '{"id": 7}'}))
            tool.expect_one_run(tag=meant, old=Archive(7))
