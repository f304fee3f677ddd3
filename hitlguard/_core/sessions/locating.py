"""Finds the session that a call belongs to."""

from collections.abc import Callable
from dataclasses import replace

from ..arguments.contexts import origin_of
from ..base.errors import Refusal
from ..base.records import Call
from ..base.scopes import Session, current_session
from ..tools.inputs import CallInput


def located[C: CallInput](
    call: C, option: Callable[[Call], object] | None, *, keeps_session: bool
) -> C:
    """The call with its session: a `with` block, else the guard's option, else a framework's."""
    session = call.session
    if keeps_session or call.steps:
        pass
    elif entered := current_session():
        session = entered
    elif option:
        found = option(call.for_rules(call.values))
        if not isinstance(found, Session | None):
            raise Refusal("error", "the session option must return session(...) or None")
        session = found or session
    if origin := origin_of(call.values, call.tool.call_id_parameter, call.context):
        if session is None and origin.session_id:
            session = Session(origin.session_id, origin.user, generated=origin.is_generated)
        call_id = call.call_id or origin.call_id
        return replace(call, session=session, call_id=call_id, has_ended=origin.has_ended)
    return call if session is call.session else replace(call, session=session)
