-- Copied from its detail and its scope, so that many holds can be counted and matched without reading each.
ALTER TABLE holds ADD COLUMN cause TEXT;
-- The run, if its scope is one run and no more than an upstream besides.
ALTER TABLE holds ADD COLUMN run TEXT;
ALTER TABLE holds ADD COLUMN uses TEXT;
-- The number of that run, if it was there when the hold was placed, and is held whatever it uses.
-- It only spares counts from looking for each run by its id. No other run ever gets that id or that number.
ALTER TABLE holds ADD COLUMN run_number BIGINT;
CREATE INDEX holds_run ON holds (run, ends_at);
CREATE INDEX holds_cause ON holds (cause, ends_at) WHERE cause IS NOT NULL;

-- 'quiet' or 'resumed' while that moment is yet to be recorded. A hold from format 1 keeps the times that it has.
ALTER TABLE holds ADD COLUMN awaits TEXT;
CREATE INDEX holds_awaiting ON holds (awaits) WHERE awaits IS NOT NULL;

-- The version of the rules at which it was last placed, lifted or told to interrupt. Workers read only what is new.
ALTER TABLE holds ADD COLUMN changed BIGINT;
CREATE INDEX holds_changed ON holds (changed);

-- While a run has an active hold of its own: '', or the upstream if the hold is on one.
-- It only keeps the run out of the indexes that claims step through. Claims still check the holds.
ALTER TABLE runs ADD COLUMN held_for TEXT;
DROP INDEX runs_ready;
CREATE INDEX runs_ready ON runs (ready_at, n)
    WHERE ready_at IS NOT NULL AND coalesce(held_for NOT IN ('', coalesce(needs, '')), true);
