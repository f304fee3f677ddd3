"""Helpers that let one test cover sync and async tools."""

import asyncio
import functools
import threading
from concurrent.futures import Future
from contextvars import copy_context

import pytest
from hypothesis import strategies as st

from hitlguard import Denied, Guard


class Tools:
    """Guards plain functions as sync or async tools. Either kind is then called without `await`.

    `ran` holds the result of each body that ran, and `events` the audit trail.
    """

    def __init__(self, kind):
        self.kind = kind
        self.ran = []
        self.events = []
        self.guard = Guard(audit=[self.events.append], notify=lambda event: None)

    def make(self, function=None, **options):
        function = function or transfer

        @functools.wraps(function)
        def body(*args, **kwargs):
            self.ran.append(result := function(*args, **kwargs))
            return result

        @functools.wraps(function)
        async def async_body(*args, **kwargs):
            return body(*args, **kwargs)

        if self.kind == "sync":
            return self.guard.requires_confirmation(body, **options)
        guarded = self.guard.requires_confirmation(async_body, **options)
        return lambda *args, **kwargs: asyncio.run(guarded(*args, **kwargs))

    def refusal(self, tool, /, *args, **kwargs):
        """Call a tool, check that it is denied and its body never ran, and return the error."""
        before = len(self.ran)
        with pytest.raises(Denied) as caught:
            tool(*args, **kwargs)
        assert len(self.ran) == before
        return caught.value

    @property
    def types(self):
        return [event.type for event in self.events]


def transfer(amount: int, to: str = "acme"):
    """Send money."""
    return amount, to


def in_background(function, /, *args, **kwargs):
    """Call a function on its own thread, in the caller's context, and return a future."""
    future, context = Future(), copy_context()

    def work():
        try:
            future.set_result(context.run(function, *args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


any_text = st.text(
    st.characters(exclude_categories=())
    | st.sampled_from("\x1b\n\r\0 \u202e\u200d\u2028\ud800<@*`")
)
_leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.builds(pow, st.just(10), st.sampled_from([19, 300, 3000]))
    | st.floats()
    | any_text
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.datetimes()
    | st.uuids()
    | st.complex_numbers()
)
any_value = st.recursive(
    _leaves,
    lambda values: (
        st.lists(values)
        | st.tuples(values)
        | st.dictionaries(_leaves, values)
        | st.frozensets(_leaves)
    ),
    max_leaves=12,
)
