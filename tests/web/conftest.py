import pytest
from support import embedded, review_agents
from support.web import serving

import becalm


@pytest.fixture
def site(fleet):
    with serving(fleet) as site:
        yield site


@pytest.fixture
def work(url, world):
    return lambda: embedded.work(url, *review_agents.AGENTS)


@pytest.fixture
def busy(fleet, work):
    """A fleet with something on every page. Returns the id of each run's review."""
    fleet.set_budget("cap", all=True, usd=5)
    fleet.set_breaker("upstream")
    fleet.set_limit("pace", uses="upstream", rate="50/s", at_once=10)
    fleet.set_priority("shop", labels="team=shop", level=1)
    for agent in (review_agents.payer, review_agents.wirer, review_agents.asker, review_agents.doubter):
        fleet.start(agent, id=agent.name, labels={"team": "shop"})
    work()
    becalm.Fleet(fleet._store.url, actor="on-call").pause(agent="other", reason="Deploy.", id="deploy")
    return {review.run: review.id for review in fleet.reviews()}
