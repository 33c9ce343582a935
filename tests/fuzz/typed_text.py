"""Targets for what people type: selectors, durations, amounts and JSON."""

import json
import math
import re
from decimal import Decimal
from fractions import Fraction

from fuzz.target import Target, as_typed

from becalm.model.duration import MAX_SECONDS, human, seconds
from becalm.model.jsontext import parse_json
from becalm.model.money import picos, show_usd
from becalm.model.names import check_labels
from becalm.model.selector import parse_selector


class Selectors(Target):
    def seeds(self):
        return [text.encode() for text in ("team=web,tier!=free", "env in (dev, test),!old", "né notin (a,),b==,c")]

    def parse(self, data):
        return parse_selector(as_typed(data))

    def check(self, parsed, data):
        assert parsed
        for term in parsed:
            for value in term.values or [""]:
                labels = check_labels({term.key: value})
                assert parse_selector(self.written(term)) == (term,)
                assert term.matches(labels) != term.matches({})

    @staticmethod
    def written(term):
        if term.values is None:
            return "!" * term.negated + term.key
        if len(term.values) == 1:
            return f"{term.key}{'!' * term.negated}={term.values[0]}"
        return f"{term.key} {'not' * term.negated}in({','.join(term.values)})"


class Durations(Target):
    def seeds(self):
        return [b"0", b"1.5w", *(human(length).encode() for length in (0.25, 3.4, 312, 5400, 273_600))]

    def parse(self, data):
        return seconds(as_typed(data))

    def check(self, parsed, data):
        assert 0 <= parsed <= MAX_SECONDS
        assert data.strip() == b"0" or parsed == 0 or re.search(rb"[smhdw]", data)
        # Two units are shown, so what is dropped is less than an hour in a day.
        assert math.isclose(seconds(human(parsed)), parsed, rel_tol=1 / 19, abs_tol=0.001)


class Amounts(Target):
    def seeds(self):
        return [b"5", b" 1.5e3 ", b".25", *(show_usd(amount).encode() for amount in (0, 1, 1999 * 10**10))]

    def parse(self, data):
        return picos(as_typed(data))

    def check(self, parsed, data):
        assert picos(show_usd(parsed)) == parsed
        given = Decimal(as_typed(data).strip().removeprefix("$"))
        assert Fraction(parsed - 1, 10**12) < given <= Fraction(parsed, 10**12)


class JsonText(Target):
    def seeds(self):
        value = {"a": [1, -2.5e30, None, True], "b": {"a": 'é"\n\U0001f600'}}
        return [
            json.dumps(value).encode(),
            json.dumps(value, indent=1, ensure_ascii=False).encode(),
            b"[" * 99 + b"]" * 99,
        ]

    def parse(self, data):
        return parse_json(as_typed(data), "the text")

    def check(self, parsed, data):
        assert parsed == json.loads(data.decode("utf-8-sig"))
        written = json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
        assert parse_json(written.decode(), "the text") == parsed
