"""A guarded tool that the framework tests share."""

import functools
import itertools
import threading

import pytest

from hitlguard import Guard

APP_SECRET = "s3cret-of-the-application"
PATIENCE = 20


def only(*rigs):
    return pytest.mark.parametrize("rig", rigs, indirect=True)


class Bank:
    """`sent` holds each amount that a body ran with, and `events` the audit trail."""

    def __init__(self):
        self.sent = []
        self.events = []
        self.ended = threading.Event()
        """Set once a call has its last record."""
        self.guard = Guard(audit=[self._hear], notify=lambda event: None)

    def _hear(self, event):
        self.events.append(event)
        if event.type not in ("requested", "approved", "alert"):
            self.ended.set()

    @property
    def types(self):
        return [event.type for event in self.events if event.type != "alert"]

    @property
    def outcomes(self):
        return [e.outcome for e in self.events if e.type not in ("requested", "approved", "alert")]

    def send(self, amount):
        self.sent.append(amount)
        return f"sent {amount}"

    def function(self, kind="sync"):
        def transfer(amount: int, to: str = "acme") -> str:
            """Send money.

            Args:
                amount: How much, in euros.
                to: Who gets it.
            """
            return self.send(amount)

        return transfer if kind == "sync" else as_coroutine(transfer)

    def guarded(self, function=None, **options):
        return self.guard.requires_confirmation(function or self.function(), **options)


def as_coroutine(function):
    @functools.wraps(function)
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    return coroutine


def numbered(turns):
    """Give each call of each turn its id: call-1, call-2 and so on."""
    ids = (f"call-{number}" for number in itertools.count(1))
    return [[(next(ids), arguments) for arguments in turn] for turn in turns]
