import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from becalm.model.errors import BadInput
from becalm.model.names import check_id, check_labels, check_text, new_id, parse_labels, shell, visible


def test_ids_may_hold_any_script_and_inner_spaces():
    assert check_id("注文 17/é", "run id") == "注文 17/é"


@pytest.mark.parametrize("text", ["", " a", "a\n", "a\x00b", "a\ud800", "x" * 256, 17])
def test_a_bad_id_says_what_it_was_for(text):
    with pytest.raises(BadInput, match="run id"):
        check_id(text, "run id")


def test_a_reason_may_span_lines_but_not_be_blank():
    assert check_text("a\nb", "reason") == "a\nb"
    with pytest.raises(BadInput, match="empty"):
        check_text(" \n", "reason")


def test_labels_come_repeated_or_joined_by_commas():
    assert parse_labels(["a=1,b=", "टीम=हिंदी"]) == {"a": "1", "b": "", "टीम": "हिंदी"}


@pytest.mark.parametrize("option", ["a", "=1", "-a=1", "a=b c", "a=1,a=2", "a==1", "a=" + "x" * 256])
def test_a_label_that_no_selector_could_name_is_refused(option):
    with pytest.raises(BadInput, match="label"):
        parse_labels([option])


def test_too_many_labels_are_refused():
    with pytest.raises(BadInput, match="at most 64"):
        check_labels({f"k{n}": "" for n in range(65)})


def test_new_ids_carry_their_prefix():
    assert re.fullmatch("run-[a-z2-7]{12}", new_id("run"))


def test_hidden_characters_become_visible():
    assert visible("é\x1b[2J\u202e\u200b\u3164\ud800\n") == r"é\x1b[2J\u202e\u200b\u3164\ud800\n"
    assert visible("a\r\nb", lines=True) == "a\\r\nb"


@pytest.mark.parametrize("text", ["order-17", "it's $HOME", "é\u202e'\\\nb"])
def test_a_quoted_word_reaches_the_command_unchanged(text):
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell(text)}"]) == text.encode()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters()))
def test_any_text_is_read_or_refused(text):
    assert visible(text).isprintable()
    with suppress(BadInput):
        check_id(text, "id").encode()
    with suppress(BadInput):
        parse_labels([text])
