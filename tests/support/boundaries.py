"""Pauses or kills a real worker at the boundary that $BOUNDARY names, such as "kill 7". Import it from an agents' file.

A boundary is where a call's function begins or ends, where files have just been stored, or where a commit has landed.
"""

import os
import signal

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.runtime.calls import attempts
from becalm.store.group_commit.batch import Write
from becalm.store.group_commit.session import Session
from becalm.store.holds import holds
from support import world

_run_function, _send = attempts.run_function, Session.send


def _reached(session):
    world.did("boundaries", "")
    how, number = os.environ["BOUNDARY"].split()
    if len(world.lines("boundaries")) == int(number):
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        _send(session, Write.doing(None, lambda tx: holds.place(tx, SYSTEM, Scope(), "Test.", id="h"), exclusive=True))


async def run_function(attempt, *args):
    _reached(attempt.call.ex.session)
    await _run_function(attempt, *args)
    _reached(attempt.call.ex.session)


def send(session, write):
    if write.claim is not None and (then := write.then) is not None:
        write.then = lambda result: (_reached(session), then(result))
    _send(session, write)


attempts.run_function, Session.send = run_function, send
