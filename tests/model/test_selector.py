import pytest

from becalm.model.errors import BadInput
from becalm.model.selector import Term, parse_selector

LABELS = {"team": "web", "blank": "", "in": "in"}


def selects(text):
    return all(term.matches(LABELS) for term in parse_selector(text))


@pytest.mark.parametrize(
    "text", ["team=web", "team == web, !env", "env!=a", "env notin (a)", "team in(a,web)", "blank=", "in in (in)"]
)
def test_selects_as_kubectl_does(text):
    assert selects(text)


@pytest.mark.parametrize("text", ["team!=web", "env", "!team", "env=", "team notin (web)", "team,env"])
def test_passes_over_as_kubectl_does(text):
    assert not selects(text)


def test_terms_keep_their_order():
    assert parse_selector("a!=1,b") == (Term("a", ("1",), True), Term("b", None, False))


@pytest.mark.parametrize(
    ("text", "position"), [("a=1,", 5), ("a b", 3), ("a in (1", 8), ("a in ()", 7), ("a=w*", 4), ("!a=1", 3)]
)
def test_an_error_points_at_the_fault(text, position):
    with pytest.raises(BadInput, match=f"position {position}:"):
        parse_selector(text)


@pytest.mark.parametrize("text", ["", "  ", ",".join("a" * 65), "a" * 10_001], ids=len)
def test_empty_and_oversized_selectors_are_refused(text):
    with pytest.raises(BadInput):
        parse_selector(text)
