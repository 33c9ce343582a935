CREATE TABLE priorities (
    name TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    level INTEGER NOT NULL
);

-- The label whose values take turns.
ALTER TABLE fleet ADD COLUMN turns TEXT;

-- What those two come to for a run, so that a claim reads no backlog. While neither is set, `turn` is NULL.
ALTER TABLE runs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN turn TEXT;
CREATE INDEX runs_turn ON runs (priority, turn, ready_at, n)
    WHERE ready_at IS NOT NULL AND turn IS NOT NULL AND coalesce(held_for NOT IN ('', coalesce(needs, '')), true);
