"""What every session store must do."""

import json
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from .. import Decision, Denied, Guard, Total, session
from ..ext import SessionStore
from ._calls import MAX_WAIT_SECONDS, expect, result_of, start
from ._fake import FakeConfirmer


class SessionStoreContract(ABC):
    """Subclass it as `Test...`, and write `make_store`. The store need not be empty."""

    @abstractmethod
    def make_store(self) -> SessionStore:
        """Connect to the store. Within one test, every result must reach the same states."""

    def test_a_key_with_no_state_is_left_out(self) -> None:
        store, known, unknown = self.make_store(), _key(), _key()
        expect(_read(store, known, unknown), {}, "keys that were never written")
        _write(store, {known: {"n": 1}})
        expect(_read(store, known, unknown), {known: {"n": 1}}, "one key of two written")

    def test_a_change_gets_the_states_of_its_keys_and_its_result_is_returned(self) -> None:
        store, old, new, other = self.make_store(), _key(), _key(), _key()
        _write(store, {old: {"n": 1}, other: {"n": 2}})
        returned = result_of(
            store.update([old, new], lambda given: {old: {"m": 3}, new: {"given": given}})
        )
        states = {old: {"m": 3}, new: {"given": {old: {"n": 1}}}}
        expect(returned, states, "the result of update")
        expect(_read(store, old, new, other), {**states, other: {"n": 2}}, "the states afterwards")

    def test_an_emptied_state_keeps_nothing_of_the_old_one(self) -> None:
        store, key = self.make_store(), _key()
        _write(store, {key: {"stopped": True}})
        _write(store, {key: {}})
        expect(_read(store, key).get(key, {}), {}, "an emptied state")

    def test_another_connection_reads_any_json_exactly(self) -> None:
        key, reader = _key(), self.make_store()
        _read(reader, key)
        state = {"sum": 10**400 + 1, "at": 1.8e9 + 0.125, "": [None, True, 1, 1.0, "é\0'\"😀"]}
        _write(self.make_store(), {key: state})
        # As text, because True, 1 and 1.0 are equal.
        text = partial(json.dumps, sort_keys=True)
        expect(text(_read(reader, key)), text({key: state}), "what another connection reads")

    def test_keys_that_look_alike_stay_apart(self) -> None:
        store, stem = self.make_store(), _key()
        endings = ["a", "A", "a ", "%", "/../?#'\"\\", "x" * 300 + "1", "x" * 300 + "2"]
        states = {stem + ending: {"n": n} for n, ending in enumerate(endings)}
        _write(store, states)
        for key, state in states.items():
            expect(_read(store, key), {key: state}, "one of several similar keys")

    def test_a_change_that_raises_alters_nothing_and_leaves_the_store_usable(self) -> None:
        store, key = self.make_store(), _key()
        _write(store, {key: {"n": 1}})
        returned = "an exception"
        with suppress(Exception):
            returned = result_of(store.update([key], lambda states: states["absent"]))
        expect(returned, "an exception", "the result of a change that raises")
        expect(result_of(store.update([key], dict)), {key: {"n": 1}}, "the next update")

    def test_updates_at_the_same_time_are_atomic_whatever_the_order_of_their_keys(self) -> None:
        keys = [_key(), _key()]

        def add_one(states: dict[str, Any]) -> dict[str, Any]:
            # Gives a store that has no lock the time to lose an update.
            time.sleep(0.002)
            return {key: {"n": states.get(key, {"n": 0})["n"] + 1} for key in keys}

        def count(store: SessionStore, order: list[str]) -> list[int]:
            return [result_of(store.update(order, add_one))[keys[0]]["n"] for _ in range(5)]

        writers = [partial(count, self.make_store(), order) for order in [keys, keys[::-1]] * 2]
        running = [start(writer) for writer in writers]
        counts = sorted(n for each in running for n in each.result(MAX_WAIT_SECONDS))
        expect(counts, list(range(1, 21)), "the counts that 20 updates returned")
        expect(_read(self.make_store(), *keys), {key: {"n": 20} for key in keys}, "the final count")

    def test_a_rejection_and_a_stop_hold_in_another_guard(self) -> None:
        name, person = uuid4().hex, FakeConfirmer(False, Decision.deny(stop=True))
        one, other = (Guard(confirmer=person, store=self.make_store(), audit=[]) for _ in "12")
        calls = [(one, 1), (other, 1), (other, 2), (one, 3)]
        with session(name, user=name):
            outcomes = [
                _outcome(guard, name, amount, index % 2, tier=3)
                for index, (guard, amount) in enumerate(calls)
            ]
        expect(outcomes, ["rejected", "repeat", "rejected", "stopped"], "calls through two guards")

    def test_guards_share_a_running_total(self) -> None:
        name = uuid4().hex
        guards = [
            Guard(confirmer=FakeConfirmer(False), store=self.make_store(), audit=[]) for _ in "123"
        ]
        with session(name, user=name):
            outcomes = [
                _outcome(guard, name, 400, index % 2, rule=Total("amount", over=1000))
                for index, guard in enumerate(guards)
            ]
        expect(outcomes, ["ran", "ran", "rejected"], "three calls of 400, with a limit of 1000")


def _key() -> str:
    return json.dumps(["contract", None, uuid4().hex])


def _read(store: SessionStore, *keys: str) -> Any:
    return result_of(store.read(keys))


def _write(store: SessionStore, states: dict[str, Any]) -> None:
    result_of(store.update(list(states), lambda _: states))


def _outcome(guard: Guard, tool: str, amount: int, is_async: int, **options: Any) -> str:
    check = guard.acheck if is_async else guard.check
    try:
        result_of(check(tool, {"amount": amount}, **options))
    except Denied as denied:
        return denied.outcome
    return "ran"
