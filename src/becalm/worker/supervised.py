"""A worker's line to the supervisor that started it. It sends lines of JSON, and only ever receives the end."""

import ctypes
import json
import os
import select
import signal
import sys
import threading
from contextlib import suppress

from becalm.worker.health import Probes

LINE = "BECALM_SUPERVISOR_FD"
STOPS = (signal.SIGTERM, signal.SIGINT)
BEAT_S = 0.25
PR_SET_PDEATHSIG = 1


class Supervised:
    """Ends this process when the supervisor's ends, as the signal that ended that would have ended a lone worker."""

    def __init__(self, line: int) -> None:
        self._line, self._sending = line, threading.Lock()
        self.probes: Probes | None = None
        """Once it is set, what they say is sent with every beat."""
        os.set_inheritable(line, False)
        if sys.platform == "linux":  # The thread cannot act while an extension keeps the GIL.
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        threading.Thread(target=self._watch, name="becalm-supervised", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)

    @classmethod
    def if_so(cls) -> "Supervised | None":
        """Call it once there is a handler for the signals that stop a worker. The supervisor has blocked them."""
        line = os.environ.pop(LINE, None)
        return None if line is None else cls(int(line))

    def tell(self, **facts: object) -> None:
        with self._sending, suppress(OSError), open(self._line, "w", closefd=False) as line:
            line.write(json.dumps(facts) + "\n")

    def _watch(self) -> None:
        while not select.select([self._line], [], [], BEAT_S)[0]:
            if self.probes is not None:
                self.tell(not_live=self.probes.not_live(), not_ready=self.probes.not_ready())
        os.kill(os.getpid(), signal.SIGKILL)
