"""The agent that carries a program out. Every call is passed the state that its branches share."""

import asyncio
import time
import zlib
from contextlib import suppress

import becalm
from support.generated.programs import find
from support.generated.world import Declined, World

world = World()
TWICE = becalm.Retry(attempts=2, backoff="2ms", on=(Declined, ConnectionError))


class Failure(Exception):
    pass


@becalm.step(retry=TWICE, uses="model")
async def think(site, state):
    node, first = find(site), world.begin(site, "model")
    await asyncio.sleep(node.seconds)
    if node.how == "failing":
        raise Failure(world.fresh(site))
    if node.how == "flaky" and first:
        raise ConnectionError(site)
    return world.fresh(site)


@becalm.step
def think_in_thread(site, state):
    world.begin(site)
    time.sleep(find(site).seconds)
    return world.fresh(site)


async def act(site, *, honour_key=False):
    node, first = find(site), world.begin(site, "shop")
    await asyncio.sleep(node.seconds)
    try:
        return world.act(node, becalm.idempotency_key(), first, honour_key=honour_key)
    finally:
        await asyncio.sleep(node.seconds)


async def look_up(key):
    if key not in world.by_key:
        raise becalm.errors.NotHappened
    return world.by_key[key]


@becalm.effect(not_happened=Declined, retry=TWICE, uses="shop")
async def plain(site, state):
    return await act(site)


@becalm.effect(not_happened=Declined, retry=TWICE, uses="shop", idempotent_for="1000d")
async def idempotent(site, state):
    return await act(site, honour_key=True)


@becalm.effect(not_happened=Declined, retry=TWICE, uses="shop", reconcile=look_up)
async def looked_up(site, state):
    return await act(site)


@becalm.effect(not_happened=Declined, retry=TWICE, uses="shop", reconcile=look_up)
def thread(site, state):
    node, first = find(site), world.begin(site, "shop")
    time.sleep(node.seconds)
    return world.act(node, becalm.idempotency_key(), first)


EFFECTS = {each.__name__: each for each in (plain, idempotent, looked_up, thread)}


@becalm.step(retry=TWICE)
async def outer_step(site, state):
    node, first, code = find(site), world.begin(site), Code(top=False)
    await code.sequence(node)
    if node.how == "flaky" and first:
        raise ConnectionError(site)
    return code.got


@becalm.effect(idempotent_for="1000d")
async def outer_effect(site, state):
    world.begin(site)
    code = Code(top=False)
    await code.sequence(find(site))
    return code.got


@becalm.agent
async def generated(site, cycle=0, got=None):
    node, code = find(site), Code(top=True)
    code.got.update(got or {})
    await code.do(node.parts[cycle])
    # Each journal is thus replayed whole at least once.
    await becalm.receive(f"end-{cycle}")
    if cycle + 1 < len(node.parts):
        becalm.continue_as_new(site, cycle + 1, code.got)
    return code.got


class Code:
    """One method for each kind of node."""

    def __init__(self, *, top):
        self.top, self.shared, self.got = top, [], {}

    @property
    def state(self):
        return zlib.crc32(" ".join(self.shared).encode())

    @property
    def terms(self):
        """A step's own timers are real, so its branches may go in another order when it is entered again.

        An effect in it that was passed the state would then have new arguments, and only a person could match it.
        """
        return self.state if self.top else 0

    async def do(self, node):
        self.shared.append(node.site)
        try:
            await getattr(self, node.kind)(node)
        finally:
            self.shared.append(f"/{node.site}")

    def tasks(self, node):
        return [asyncio.create_task(self.do(part)) for part in node.parts]

    async def take(self, node, call):
        try:
            outcome = await call
        except (Declined, Failure) as error:
            outcome = repr(error)
        if self.top:
            world.see(node.site, outcome)
        self.shared.append(str(outcome))
        self.got.update(outcome if isinstance(outcome, dict) else {node.site: str(outcome)})

    async def step(self, node):
        await self.take(node, (think_in_thread if node.how == "thread" else think)(node.site, self.state))

    async def effect(self, node):
        await self.take(node, EFFECTS[node.how](node.site, self.terms))

    async def outer_step(self, node):
        await self.take(node, outer_step(node.site, self.state))

    async def outer_effect(self, node):
        await self.take(node, outer_effect(node.site, self.terms))

    async def recorded(self, node):
        await self.take(node, getattr(becalm, node.how)())

    async def receive(self, node):
        await self.take(node, becalm.receive(node.site))

    async def spawn(self, node):
        child = await becalm.spawn(generated, node.site)
        await self.take(node, child.result())

    async def nap(self, node):
        await asyncio.sleep(node.seconds)

    async def sleep(self, node):
        await becalm.sleep(node.seconds)

    async def insist(self, node):
        """Give up on an effect or a message, and ask for it again."""
        (part,), state = node.parts, self.terms

        def call():
            return becalm.receive(part.site) if part.kind == "receive" else EFFECTS[part.how](part.site, state)

        for _ in range(2):
            with suppress(TimeoutError):
                return await self.take(part, asyncio.wait_for(call(), node.seconds))
        return await self.take(part, call())

    async def sequence(self, node):
        for part in node.parts:
            await self.do(part)

    async def either(self, node):
        await self.do(node.parts[self.state % len(node.parts)])

    async def gather(self, node):
        await asyncio.gather(*map(self.do, node.parts))

    async def group(self, node):
        async with asyncio.TaskGroup() as group:
            for part in node.parts:
                group.create_task(self.do(part))

    async def failing_group(self, node):
        async def fail():
            await self.do(node.parts[0])
            raise Failure

        async def run_group():
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
                for part in node.parts[1:]:
                    group.create_task(self.do(part))

        try:
            # Before Python 3.13 a failed group leaves its task marked as cancelled, which breaks a later timeout.
            await asyncio.create_task(run_group())
        except* Failure:
            self.shared.append("failed")

    async def as_completed(self, node):
        for done in asyncio.as_completed(self.tasks(node) if node.how == "tasks" else map(self.do, node.parts)):
            await done
            self.shared.append("next")

    async def wait(self, node):
        names = dict(zip(self.tasks(node), node.parts, strict=True))
        pending = set(names)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                await task
                self.shared.append(names[task].site)

    async def race(self, node):
        done, pending = await asyncio.wait(self.tasks(node), return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await done.pop()

    async def semaphore(self, node):
        room = asyncio.Semaphore(len(node.parts) - 1)

        async def limited(part):
            async with room:
                await self.do(part)

        if node.how == "gather":
            await asyncio.gather(*map(limited, node.parts))
        else:
            for done in asyncio.as_completed([limited(part) for part in node.parts]):
                await done

    async def queue(self, node):
        queue = asyncio.Queue(1)

        async def consume():
            while (part := await queue.get()) is not None:
                await self.do(part)

        async def produce():
            for part in (*node.parts, None, None):
                await queue.put(part)

        await asyncio.gather(produce(), consume(), consume())

    async def timeout(self, node):
        try:
            if node.how == "wait_for":
                await asyncio.wait_for(self.sequence(node), node.seconds)
            else:
                async with asyncio.timeout(node.seconds):
                    await self.sequence(node)
        except TimeoutError:
            self.shared.append("late")
