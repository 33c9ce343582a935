"""The faults. Each returns the kinds of the calls that it struck in flight, or None if it did not come about."""

import random
import signal
import time
from dataclasses import dataclass
from functools import partial

from support.processes import eventually

from proof.soak import agents
from proof.soak.timing import stretched, within


@dataclass(frozen=True)
class Fault:
    name: str
    inject: object
    weight: int = 1


def outlast_the_lease(slot):
    time.sleep(random.uniform(1.5, 3.5) * slot.lease_s)


def kill(slot):
    return slot.kill()


def terminate(slot):
    struck = slot.in_flight()
    slot.stop()
    return struck


def kill_in_the_drain(slot):
    slot.ask_to_stop()
    time.sleep(random.uniform(0, 0.1))
    return slot.kill()


def freeze(slot):
    slot.signal(signal.SIGSTOP)
    return _thaw_late(slot)


def _thaw_late(slot):
    eventually(slot.is_frozen, "a worker to freeze")
    struck = slot.in_flight()
    outlast_the_lease(slot)
    slot.signal(signal.SIGCONT)
    return struck


def aimed(moment, strike, slot):
    aim = agents.aim_file(slot.name, moment)
    aim.touch()
    within(2, slot.is_frozen)
    try:
        aim.unlink()
    except FileNotFoundError:  # The worker took it.
        eventually(slot.is_frozen, "a worker to freeze")
        return strike(slot)
    return None


def cut(slot):
    struck = slot.in_flight()
    slot.link.cut()
    return struck


def isolate(slot):
    struck = slot.in_flight()
    slot.link.go_down()
    outlast_the_lease(slot)
    slot.link.come_back()
    return struck


def mute(slot):
    struck = slot.in_flight()
    slot.link.mute()
    outlast_the_lease(slot)
    return struck


def spoil_a_commit(how, slot):
    return _spring(slot.link, how, slot.in_flight)


def _spring(link, how, in_flight):
    trap = link.trap("READ COMMITTED", how)
    struck = in_flight() if trap.sprung.wait(stretched(2)) else None
    time.sleep(random.uniform(0, 0.1))
    trap.release.set()
    return struck


def lose_a_reply_to_the_operator(soak):
    return _spring(soak.operators_link, "lose reply", soak.world.in_flight)


def crash_the_server(soak):
    struck = soak.world.in_flight()
    soak.store.crash()
    return struck


def kill_in_the_server(soak):
    struck = soak.world.in_flight()
    return struck if soak.store.kill_a_process() else None


def hold_the_lock(soak):
    with soak.store.locked():
        struck = soak.world.in_flight()
        time.sleep(random.choice((0.2, 0.6, 1, 2.5)))  # Up to longer than a worker waits before it tries again.
    return struck


def fill_the_disk(soak):
    before = soak.store.writes_without_room()
    with soak.store.full():
        struck = soak.world.in_flight()
        refused = within(2, lambda: soak.store.writes_without_room() > before)
        time.sleep(random.uniform(0, 0.8))
    return struck if refused else None


def rewind(soak):
    return [] if soak.janitor.rewind_a_run() else None


def prune(soak):
    return [] if soak.janitor.prune() else None


BY_OPERATORS = [Fault("rewind", rewind, 2), Fault("prune", prune)]
FULL_DISK = Fault("full disk", fill_the_disk, 2)
SIGNALS = [
    Fault("SIGKILL at a random time", kill, 4),
    *(Fault(f"SIGKILL {moment}", partial(aimed, moment, kill), 2) for moment in agents.MOMENTS),
    Fault("SIGKILL during a drain", kill_in_the_drain),
    Fault("SIGTERM", terminate, 3),
    Fault("SIGSTOP at a random time", freeze, 2),
    *(Fault(f"SIGSTOP {moment}", partial(aimed, moment, _thaw_late)) for moment in agents.MOMENTS),
]
NETWORK = [
    Fault("connections cut", cut, 2),
    Fault("cut off past the lease", isolate, 2),
    Fault("connections left half open", mute),
    Fault("commit lost", partial(spoil_a_commit, "lose commit")),
    Fault("commit delayed", partial(spoil_a_commit, "delay commit")),
    Fault("commit's reply lost", partial(spoil_a_commit, "lose reply"), 2),
]
OF_WORKERS = {"sqlite": SIGNALS, "postgres": SIGNALS + NETWORK}
OF_THE_STORE = {
    "sqlite": [Fault("write lock held", hold_the_lock), FULL_DISK, *BY_OPERATORS],
    "postgres": [
        Fault("server stopped immediately", crash_the_server, 2),
        Fault("server process killed", kill_in_the_server, 2),
        Fault("reply to the operator lost", lose_a_reply_to_the_operator),
        FULL_DISK,
        *BY_OPERATORS,
    ],
}
