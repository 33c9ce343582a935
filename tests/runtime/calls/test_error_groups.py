import pytest
from support.world import did

import becalm


def group(*others):
    return ExceptionGroup("tasks", [ConnectionError(), ExceptionGroup("inner", [ConnectionRefusedError(), *others])])


@pytest.mark.parametrize(("others", "attempts"), [((), 3), ((KeyError(),), 1)])
def test_a_group_is_retried_if_all_its_errors_would_be(harness, world, others, attempts):
    @becalm.step(retry=becalm.Retry(3, on=ConnectionError))
    async def fetch():
        did("attempts", "")
        raise group(*others)

    @becalm.agent
    async def reader():
        await fetch()

    assert harness.run(reader).status == "failed"
    assert len(world.lines("attempts")) == attempts


@pytest.mark.parametrize(("others", "status"), [((), "failed"), ((TimeoutError(),), "in_doubt")])
def test_a_group_proves_that_nothing_happened_if_all_its_errors_do(harness, world, others, status):
    @becalm.effect(not_happened=ConnectionError)
    async def charge():
        did("attempts", "")
        raise group(*others)

    @becalm.agent
    async def payer():
        await charge()

    assert harness.run(payer).status == status
    assert len(world.lines("attempts")) == 1
