-- The runs that want each lock, in the order in which they asked. The first one has it.
CREATE TABLE locks (
    n {serial},
    -- A digest, since the name is a user's text.
    name TEXT NOT NULL,
    run BIGINT NOT NULL,
    UNIQUE (name, run)
);
CREATE INDEX locks_by_run ON locks (run);
