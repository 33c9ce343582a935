-- What was started, so that starting it again does nothing.

-- The files of `start --from`, by a digest of their rows.
CREATE TABLE started_files (
    digest TEXT PRIMARY KEY,
    at DOUBLE PRECISION NOT NULL
);

-- The last event from before files were listed.
ALTER TABLE fleet ADD COLUMN unlisted_upto BIGINT NOT NULL DEFAULT 0;
UPDATE fleet SET unlisted_upto = (SELECT coalesce(max(n), 0) FROM events);

-- The ids of the runs that `prune` deleted.
CREATE TABLE pruned (
    id TEXT PRIMARY KEY,
    -- A short digest of the run's id, agent and input, or NULL if that is not known.
    input TEXT
);
INSERT INTO pruned (id) SELECT DISTINCT run FROM events WHERE kind = 'prune' AND run IS NOT NULL;
