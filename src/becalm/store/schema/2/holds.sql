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
