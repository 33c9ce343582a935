"""What a new kind of pause cannot leave out."""

import importlib
import pkgutil

import pytest

import becalm.runtime.gate
from becalm.runtime.gate.checks import gate
from becalm.runtime.gate.gate import Check
from becalm.runtime.state.waits import WaitPolicy


def test_every_check_is_in_the_gate():
    for module in pkgutil.iter_modules(becalm.runtime.gate.__path__, "becalm.runtime.gate."):
        importlib.import_module(module.name)
    assert {type(check) for check in gate.checks} == set(Check.__subclasses__())


def test_a_wait_has_to_state_its_policy():
    with pytest.raises(TypeError, match="'stops', 'is_pause', 'stay_s', 'status', and 'woken_by'"):
        WaitPolicy(name="rate")
