import pytest


@pytest.fixture
def harness(becalm_harness):
    return becalm_harness
