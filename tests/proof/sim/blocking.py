"""The simulated agent as a plain `def`. Its branches are a pool's jobs. What only asyncio can do goes to the loop."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import becalm
from becalm import sync
from becalm.runtime.api.locks import locked
from proof.sim import agent

IN_THREAD = {"step", "effect", "reviewed", "outer_step", "outer_effect", "patch", "nap"}
IN_THREAD |= {"sequence", "either", "gather", "semaphore", "as_completed"}


@becalm.agent
def simulated(site, cycle=0):
    return finish(agent.program(Code(top=True), site, cycle))


def finish(coroutine):
    """Run a coroutine that blocks and never suspends, so that both kinds of agent can share their code."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("It suspended.")


class Code(agent.Code):
    async def do(self, node):
        if node.kind in IN_THREAD:
            await super().do(node)
        else:
            on_loop = copy.copy(self)
            on_loop.__class__ = agent.Code
            sync.call(on_loop.do, node)

    async def call(self, fn, node, *args):
        return super().call(fn, node, *args)

    async def do_locked(self, run, node):
        with sync.enter(locked("shared")) as turn:
            await self.do_in_turn(run, turn, node)

    async def workspace(self):
        return sync.workspace()

    async def receive_last(self, topic):
        return sync.receive(topic)

    async def nap(self, node):
        time.sleep(node.seconds)

    async def gather(self, node, room=None):
        with ThreadPoolExecutor(room or len(node.parts)) as pool:
            list(pool.map(lambda part: finish(self.do(part)), node.parts))

    async def semaphore(self, node):
        await self.gather(node, len(node.parts) - 1)

    async def as_completed(self, node):
        with ThreadPoolExecutor(len(node.parts)) as pool:
            for done in as_completed([pool.submit(lambda it: finish(self.do(it)), part) for part in node.parts]):
                done.result()
                self.shared.append("next")
