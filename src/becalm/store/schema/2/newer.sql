-- A kind of journal entry that a worker found in it and did not know. Only workers that know it may claim the run.
ALTER TABLE runs ADD COLUMN needs_kind TEXT;
