"""A journal folded into what is known about each call, and the order in which things reached the agent."""

from collections.abc import Callable, Iterable, Iterator

from becalm.journal import codec, entries
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.journal.entries import KINDS, Entry
from becalm.journal.file_changes import FileChanges
from becalm.journal.parts import Parts
from becalm.journal.record import Record
from becalm.journal.repeats import RepeatCounter

Event = Record | entries.Timer | entries.Cancel | entries.Stop
"""What reached the agent. A record stands for its outcome, at the top level."""


class History:
    """What a journal says, after each of its entries has been applied in order, by the method named for its kind."""

    start: entries.Start

    def __init__(self, journal: Iterable[Entry]) -> None:
        self.records: dict[str, Record] = {}
        self.aside: list[Record] = []
        """Effects that a rewind set aside. They happened all the same."""
        self.generations: dict[str, int] = {}
        self.patches: dict[tuple[str, str, int], int] = {}
        """By frame, name and round, where `patched` first said True."""
        self.passed_unpatched: dict[tuple[str, str], int] = {}
        """By frame and name, the last round in which it said False."""
        self.parked_in_format_1 = False
        self.parts = Parts()
        self.files = FileChanges()
        self.repeats = RepeatCounter()
        self.park: entries.Park | None = None
        self.park_position = self.resolved_position = -1
        self.news_position = -1
        """The latest entry that told the agent something which another try might not have."""
        self.end: entries.End | None = None
        self.cancelled = self.has_accepted = False
        self.events: list[tuple[int, Event]] | None = []
        """With their positions. An execution takes these for its replay; live entries add none."""
        self.position = -1
        self._numbered = 0
        for entry in journal:
            self.apply(entry)
        if not hasattr(self, "start"):
            raise BrokenChain("its journal does not begin with the run's input")

    def apply(self, entry: Entry) -> None:
        self.position += 1
        handler = _HANDLERS.get(entry["is"])
        if handler is None:
            raise unknown_kind(entry["is"])
        handler(self, entry)

    def effects(self) -> Iterator[Record]:
        every = (*self.records.values(), *self.aside)
        return (record for record in every if record.kind != "step" and record.may_have_happened)

    def unsure(self) -> list[Record]:
        return [record for record in self.effects() if record.unsure]

    def find(self, ref: str) -> Record | None:
        record = self.records.get(ref.partition("/")[0])
        return next((r for r in (record, *self.aside) if r is not None and r.ref == ref), None)

    def ancestors(self, record: Record) -> Iterator[Record]:
        while record.parent in self.records:
            record = self.records[record.parent]
            yield record

    def under(self, ids: set[str]) -> list[Record]:
        """The calls made inside the named calls, at any depth."""
        inner = (record for record in self.records.values() if record.parent)
        return [record for record in inner if any(outer.id in ids for outer in self.ancestors(record))]

    def describe(self, record: Record, limit: int = 200) -> str:
        return describe_call(record.name, self.parts.unpack(record.args), limit)

    def pending(self) -> list[entries.Pending]:
        """The calls that were waiting when the run last parked."""
        return self.parts.unpack(self.park["pending"]) if self.park else []

    def _record(self, entry: entries.CallEntry) -> Record:
        id = entry["call"]
        record = self.records.get(id)
        if record is None:
            self._numbered += 1
            record = self.records[id] = Record(entry, self._numbered, self.position, self.generations.get(id, 0))
            if record.parent in self.records and record in self.ancestors(record):
                raise BrokenChain("its journal has a call inside itself")
        else:
            record.position, record.optional = self.position, False
        if "usd" in entry:
            record.usd += entry["usd"]
            record.tokens += entry["tokens"]
        return record

    def _start(self, entry: entries.Start) -> None:
        self.start = entry
        if "files" in entry:
            self.files.add("", entry["files"])

    def _parts(self, entry: entries.NewParts) -> None:
        self.parts.add(entry["parts"])

    def _outcome(self, entry: entries.Outcome) -> None:
        record = self._record(entry)
        record.outcome = entry
        if "files" in entry:
            self.files.add(record.id, entry["files"])
        if "found" not in entry and (record.kind != "wait" or record.name != "sleep"):
            self.news_position = self.position
        self.repeats.note(record, entry)
        if self.events is not None and not record.parent:
            self.events.append((self.position, record))

    def _began(self, entry: entries.Began) -> None:
        self._record(entry).began = entry

    def _intent(self, entry: entries.Intent) -> None:
        record = self._record(entry)
        record.kind, record.intent, record.intent_position = "effect", record.intent or entry, self.position
        record.other_key = "other_key" in entry
        record.presumed = "restored" in entry and (record.presumed or not record.unsure)
        record.unknown = record.unsure
        record.attempting, record.failure, record.taken = True, None, False
        record.intents += 1
        for outer in self.ancestors(record):
            outer.encloses_effects = True

    def _failed(self, entry: entries.Failed) -> None:
        record = self._record(entry)
        record.failure = entry
        record.attempting = False
        record.unknown = (record.unknown and "conclusive" not in entry) or entry.get("unknown", False)
        if "excused" in entry:
            record.excused += 1
        else:
            record.failures += 1
            self.repeats.note(record, entry)

    def _looked_up(self, entry: entries.LookedUp) -> None:
        record = self._record(entry)
        record.attempting = record.unknown = False
        if "result" in entry:
            record.known = entry
        else:
            record.rule_out()

    def _resolved(self, entry: entries.Resolved) -> None:
        record, self.resolved_position = self.find(entry["ref"]), self.position
        if record is None:
            return
        if "apart" in entry:  # Only that later call was spoken of.
            record.apart += (entry["apart"],)
            return
        if entry.get("reworded"):
            record.same_effect = entry["happened"]
        elif not entry["happened"]:  # A doubt inside an effect cannot park, so this is the only answer that it gets.
            for inner in self.under({record.id}):
                inner.same_effect = False
        if record.unsure or (record.outcome is None and not entry.get("reworded")):
            record.attempting = record.unknown = False
            record.failure = None
            record.known = {"result": None, "json": "result" in entry, **entry} if entry["happened"] else None
            if not entry["happened"]:
                record.rule_out()

    def _took(self, entry: entries.Took) -> None:
        record, old = self._record(entry), self.find(entry["ref"])
        if old is not None:
            record.intent, record.known = old.intent, old.result
            record.unknown, record.failure = old.unsure, old.failure if old.unsure else None
            record.took_from, record.taken, record.attempting, old.taken = old.first, False, False, True

    def _unclaimed(self, entry: entries.Unclaimed) -> None:
        for id in entry["calls"]:
            if id in self.records:  # It may have been given up before its intent.
                self.records[id].unclaimed = True

    def _claimed(self, entry: entries.Claimed) -> None:
        if (record := self.find(entry["call"])) is not None:
            record.unclaimed = False

    def _review(self, entry: entries.Review) -> None:
        record = self._record(entry)
        record.review, record.decision = entry, None

    def _decided(self, entry: entries.Decided) -> None:
        self._record(entry).decision = entry

    def _event(self, entry: entries.Timer | entries.Cancel | entries.Stop) -> None:
        self.cancelled = self.cancelled or entry["is"] == "cancel"
        if entry["is"] != "timer" or not entry["timer"].startswith("sleep"):
            self.news_position = self.position
        if self.events is not None:
            self.events.append((self.position, entry))

    def _patched(self, entry: entries.Patched) -> None:
        if entry.get("answer", True):
            self.patches[entry["parent"], entry["name"], entry["nth"]] = self.position
        else:
            self.passed_unpatched[entry["parent"], entry["name"]] = entry["nth"]

    def _unpatched(self, entry: entries.Unpatched) -> None:
        """Only format 1 has these. The run may have gone down the old path from here."""
        self.patches.pop((entry["parent"], entry["name"], entry["nth"]), None)

    def _tripped(self, entry: entries.Tripped) -> None:
        self.repeats.reset(entry["name"])

    def _park(self, entry: entries.Park) -> None:
        self.park, self.park_position = entry, self.position
        self.parked_in_format_1 = self.parked_in_format_1 or "code" not in entry

    def _end(self, entry: entries.End) -> None:
        self.end = entry

    def _accept(self, entry: entries.Accept) -> None:
        self.has_accepted = True
        for record in self.records.values():
            record.accepted = record.accepted or record.name == entry["name"]

    def _retry(self, entry: entries.Retry) -> None:
        causes = [self.records[id] for id in self.end.get("causes", ()) if id in self.records] if self.end else []
        self.end = None
        errors = [record for record in causes if record.outcome is not None and "error" in record.outcome]
        for record in causes:
            if record.outcome is not None:
                record.outcome.pop("fault", None)
        if not errors:
            return
        cut = min(record.position for record in errors)
        for record in self.records.values():
            # What the agent did because of the error, such as cleaning up, may not be asked for again.
            record.optional = record.optional or (record.position > cut and not record.parent and not record.unsure)
        self._drop_events({record.id for record in errors}, cut)
        for record in errors:
            self.repeats.reset(record.name)
            self.files.drop(record.id)
            record.outcome = record.failure = None
            record.failures = record.excused = 0
            if record.kind != "step":
                record.began = record.review = record.decision = None
            if record.decision is not None and not record.decision["approved"]:
                record.review = record.decision = None

    def _set_aside(self, entry: entries.SetAside) -> None:
        ids = set(entry["calls"])
        named = (self.records[id] for id in entry["calls"] if id in self.records)
        for record in dict.fromkeys([*self.under(ids), *named]):  # An inner call may be named too.
            del self.records[record.id]
            self.files.drop(record.id)
            self.generations[record.id] = self.generations.get(record.id, 0) + 1
            if record.may_have_happened:
                record.unclaimed = True
                self.aside.append(record)
        self._drop_events(ids, entry["from"])
        self.repeats = RepeatCounter()
        self.end, self.news_position = None, self.position

    def _drop_events(self, ids: set[str], timers_from: int) -> None:
        if self.events is not None:
            self.events = [
                (position, event)
                for position, event in self.events
                if (event.id not in ids if isinstance(event, Record) else position < timers_from)
            ]

    def _note(self, entry: Entry) -> None:
        """An entry for people to read, which changes nothing in a replay."""

    _spent = _record
    _timer = _cancel = _stop = _event
    _rewind = _changed = _note


_HANDLERS: dict[str, Callable[[History, Entry], None]] = {kind: getattr(History, f"_{kind}") for kind in KINDS}


def unknown_kind(kind: object) -> NewerRelease | BrokenChain:
    is_a_name = isinstance(kind, str) and kind.isidentifier()
    return NewerRelease(str(kind)) if is_a_name else BrokenChain("its journal has an entry of no kind")


def describe_call(name: str, args: dict[str, codec.Tree], limit: int = 200) -> str:
    return f"{name}({', '.join(f'{key}={codec.render(value, limit)}' for key, value in args.items())})"
