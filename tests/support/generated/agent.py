"""The agent that carries a program out."""

import asyncio
import time

import becalm
from support.generated.constructs import Constructs, Failure
from support.generated.programs import find
from support.generated.world import Declined, World

world = World()
TWICE = becalm.Retry(attempts=2, backoff="2ms", on=(Declined, ConnectionError))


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


class Code(Constructs):
    async def take(self, node, call):
        try:
            outcome = await call
        except (Declined, Failure) as error:
            outcome = repr(error)
        if self.top:
            world.see(node.site, outcome)
        self.shared.append(str(outcome))
        self.got.update(outcome if isinstance(outcome, dict) else {node.site: str(outcome)})

    def act(self, node, terms):
        return EFFECTS[node.how](node.site, terms)

    async def step(self, node):
        await self.take(node, (think_in_thread if node.how == "thread" else think)(node.site, self.state))

    async def outer_step(self, node):
        await self.take(node, outer_step(node.site, self.state))

    async def outer_effect(self, node):
        await self.take(node, outer_effect(node.site, self.terms))

    async def spawn(self, node):
        child = await becalm.spawn(generated, node.site)
        await self.take(node, child.result())
