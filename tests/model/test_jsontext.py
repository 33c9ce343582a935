import json

import pytest

from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json


@pytest.mark.parametrize(
    "text", ['{"a": [1, 2.5, null, "\\ud83d\\ude00"]}', "[" * 100 + "]" * 100, json.dumps(["[" * 200])], ids=len
)
def test_good_json_reads_as_usual(text):
    assert parse_json(text, "--input") == json.loads(text)


BAD = {
    "the key 'a' appears twice": '{"a": {"b": 1}, "b": 2,\n "a": 2}',
    "JSON has no NaN": "[1, NaN]",
    "too large": "1e999",
    "4,000 digits": "9" * 5000,
    "it is nested": "[" * 101 + "]" * 101,
    "more than 100 deep": "[" * 1_000_000,
    "not valid Unicode": '"\\ud800"',
    "line 1, column 2: .*double quotes": "{'a': 1}",
    "more text follows": "1 2",
    "16 MiB": '"' + "x" * 2**24 + '"',
}


@pytest.mark.parametrize("message", BAD)
def test_bad_json_names_the_place_and_the_cause(message):
    with pytest.raises(BadInput, match=f"--input.*{message}"):
        parse_json(BAD[message], "--input")
