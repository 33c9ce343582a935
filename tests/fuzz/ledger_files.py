"""Targets for the ledger's files. Whatever verifies must say just what was signed."""

import json
import shutil

from fuzz.target import Target

import becalm
from becalm.errors import BadInput, BecalmError, NotVerified
from becalm.ledger import keyfile
from becalm.ledger.layout import Folder
from becalm.ledger.receipts import Receipt


def carries(note, good):
    """Whether the note has the good one's text and signature. Base64's last character has bits to spare."""
    text, _, signatures = note.partition(b"\n\n")
    return text == good.partition(b"\n\n")[0] and good.split()[-1].rstrip(b"=")[:-1] in signatures


class Verifying(Target):
    refusal = NotVerified

    def verify(self, path, key_file=None):
        outsider = becalm.Fleet(self.scratch / "no-store.db", actor="auditor")
        return outsider.verify_ledger(path, key=str(key_file or self.specimens.public_key))


class PublishedFile(Verifying):
    """The input replaces the file at `path` in a published folder."""

    path: str

    def __init__(self, specimens, scratch):
        super().__init__(specimens, scratch)
        shutil.copytree(specimens.published, scratch, dirs_exist_ok=True)
        self.good, self.verified = (scratch / self.path).read_bytes(), self.verify(scratch)

    def seeds(self):
        return [self.good]

    def parse(self, data):
        self.file(self.path, data)
        return self.verify(self.scratch)

    def check(self, parsed, data):
        assert parsed == self.verified
        assert self.is_unchanged(data)

    def is_unchanged(self, data):
        return data == self.good


class Checkpoints(PublishedFile):
    path = "checkpoint"

    def is_unchanged(self, data):
        return carries(data, self.good)


class KeyLists(PublishedFile):
    path = "keys.json"

    def is_unchanged(self, data):
        handover = json.loads(self.good)[-1]["handover"].encode()
        return any(carries(note or b"", handover) for _, note in Folder(self.scratch).keyring().keys)


class LeafTiles(PublishedFile):
    path = "tile/0/001.p/2"


class UpperTiles(PublishedFile):
    path = "tile/1/000.p/1"


class EntryBundles(PublishedFile):
    path = "tile/entries/001.p/2"


class Receipts(Verifying):
    """A receipt may leave entries out, and may end at an earlier head."""

    def __init__(self, specimens, scratch):
        super().__init__(specimens, scratch)
        self.verified, self.journal = self.verify(specimens.receipt), Receipt.read(specimens.receipt).journal

    def seeds(self):
        return [self.specimens.receipt.read_bytes()]

    def parse(self, data):
        return self.verify(self.file("receipt.json", data))

    def check(self, parsed, data):
        assert (parsed.run, parsed.size, parsed.root) == (self.verified.run, self.verified.size, self.verified.root)
        assert all(entry in self.verified.entries for entry in parsed.entries)
        journal = Receipt.read(self.scratch / "receipt.json").journal
        assert journal and journal == self.journal[: len(journal)]


class PublicKeys(Verifying):
    refusal = (BadInput, NotVerified)

    def seeds(self):
        return [self.specimens.public_key.read_bytes()]

    def parse(self, data):
        return self.verify(self.specimens.published, self.file("key.txt", data))

    def check(self, parsed, data):
        assert parsed.public_key == self.specimens.public_key.read_text().strip()


class PrivateKeys(Target):
    refusal = BecalmError

    def seeds(self):
        return [self.specimens.private_key.read_bytes()]

    def parse(self, data):
        return keyfile.load(self.file("ledger-key", data))

    def check(self, parsed, data):
        """No line may be passed over: without one, old receipts or seals would fail later and far from the cause."""
        assert parsed.text().split() == data.decode(json.detect_encoding(data)).split()
        assert parsed.takes_over is None or len(parsed.takes_over.secret) == len(parsed.seal.secret)
