"""The control flow of a generated agent. Every call is passed the state that its branches share."""

import asyncio
import zlib
from contextlib import suppress

import becalm


class Failure(Exception):
    pass


class Constructs:
    """One method for each kind of node. A subclass adds those that make its calls, `act`, and `take`."""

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

    async def effect(self, node):
        await self.take(node, self.act(node, self.terms))

    async def recorded(self, node):
        await self.take(node, getattr(becalm, node.how)())

    async def receive(self, node):
        await self.take(node, becalm.receive(node.site))

    async def nap(self, node):
        await asyncio.sleep(node.seconds)

    async def sleep(self, node):
        await becalm.sleep(node.seconds)

    async def insist(self, node):
        """Give up on an effect or a message, and ask for it again."""
        (part,), state = node.parts, self.terms

        def call():
            return becalm.receive(part.site) if part.kind == "receive" else self.act(part, state)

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
