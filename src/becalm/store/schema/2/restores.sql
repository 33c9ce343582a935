-- Noticing that the store went back in time.

-- What the database said of itself when the store last looked, or '' until it has.
ALTER TABLE fleet ADD COLUMN identity TEXT NOT NULL DEFAULT '';
-- When it was last found to have gone back, or 0; and a time up to which it had lost nothing.
ALTER TABLE fleet ADD COLUMN restored_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE fleet ADD COLUMN restored_to DOUBLE PRECISION NOT NULL DEFAULT 0;

-- The identity under which the worker last found all its commits.
ALTER TABLE workers ADD COLUMN vouched_for TEXT NOT NULL DEFAULT '';

-- The last commit of each worker that was removed, so that its mark can still be checked.
CREATE TABLE former_workers (
    id TEXT PRIMARY KEY,
    batch BIGINT NOT NULL,
    -- The database's identity at its removal.
    identity TEXT NOT NULL
);

-- Runs that may have gone further than their journals say, until a person clears them.
CREATE TABLE restored_runs (
    run BIGINT PRIMARY KEY,
    -- Its forgotten effects came after this time.
    since DOUBLE PRECISION NOT NULL,
    -- The head of its journal at the restore, or -1 if it was started afterwards.
    seq BIGINT NOT NULL,
    -- 1 if the journal up to there is what the forgotten effects followed.
    same_past INTEGER NOT NULL
);
