"""Targets for what a run records: values, errors, journals, and the bundles that carry them."""

import json
from dataclasses import replace
from functools import cached_property
from itertools import islice

from fuzz.target import Target
from support.samples import Item, samples

from becalm.errors import BadInput, Refused, Unstorable
from becalm.fleet.runs import bundles
from becalm.journal import chain, codec
from becalm.store.runs.checkpoints import Checkpoint


def stored(value):
    return codec.dumps(codec.encode(value, "it"))


def tree_of(data):
    """Text that is not JSON never reaches the codec. `Journals` checks that it is refused before."""
    try:
        return codec.loads(data)
    except (ValueError, RecursionError):
        raise Refused("It is not JSON.") from None


class Values(Target):
    refusal = Refused

    def seeds(self):
        return [stored(value) for value in samples()]

    def parse(self, data):
        return codec.decode(tree_of(data))

    def check(self, parsed, data):
        try:
            tree = codec.encode(parsed, "it")
        except Unstorable:
            return
        text = codec.dumps(tree)
        # An error is stored on a best effort, which `Errors` covers.
        assert b'"$":"error"' in text or stored(codec.decode(codec.loads(text))) == text
        json.dumps(codec.display(tree), allow_nan=False)
        assert codec.render(tree).isprintable()


class Errors(Target):
    """A failure must always be recordable, so only text that is not JSON is refused."""

    refusal = Refused

    def seeds(self):
        errors = [OSError(2, "No such file", "a.txt"), ExceptionGroup("two", [KeyError((1,)), ValueError(len)])]
        for fail in (lambda: Item(price="x"), lambda: json.loads("{")):
            try:
                fail()
            except ValueError as error:
                error.__cause__ = errors[0]
                errors.append(error)
        return [codec.dumps(codec.encode_error(error)) for error in errors]

    def parse(self, data):
        return tree_of(data)

    def check(self, parsed, data):
        first = codec.encode_error(codec.decode_error(parsed))
        second = codec.encode_error(codec.decode_error(codec.loads(codec.dumps(first))))
        assert second["message"] == first["message"]


class Bundles(Target):
    refusal = (BadInput, Refused)

    @cached_property
    def exported(self):
        return bundles.from_file(self.specimens.bundle)

    def seeds(self):
        return [self.specimens.bundle.read_bytes()]

    def parse(self, data):
        return bundles.from_file(self.file("bundle.json", data))

    def check(self, parsed, data):
        assert parsed == self.exported


class Journals(Target):
    """The input is a list of entries. Their hashes are made to fit, so that the damage gets past the chain."""

    refusal = Refused

    @cached_property
    def checkpoint(self):
        return bundles.from_file(self.specimens.bundle).checkpoint

    def seeds(self):
        entries = [codec.loads(body) for _, body, _ in self.checkpoint.links]
        calls = [entry["call"] for entry in entries if "call" in entry]
        decisions = [
            {"is": "resolved", "ref": calls[-1], "happened": False},
            {"is": "accept", "name": "look_up"},
            {"is": "end", "causes": calls},
            {"is": "retry"},
            {"is": "set_aside", "calls": calls[:1], "from": 1},
        ]
        return [codec.dumps(entries), codec.dumps(entries + decisions)]

    def parse(self, data):
        run, body = self.checkpoint.run, data.strip()[1:-1]
        head = chain.link(chain.origin(run.id), body)
        return Checkpoint(replace(run, head_seq=0, head_hash=head), [(0, body, head)], []).history()

    def check(self, parsed, data):
        most = len(parsed.records)
        for record in parsed.records.values():
            assert len(list(islice(parsed.ancestors(record), most))) < most
