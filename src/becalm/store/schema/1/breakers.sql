CREATE TABLE breakers (
    upstream TEXT PRIMARY KEY,
    runs BIGINT NOT NULL,
    within_s DOUBLE PRECISION NOT NULL,
    percent INTEGER NOT NULL,
    -- JSON: how the latest calls went, on all workers together.
    tally TEXT NOT NULL
);
