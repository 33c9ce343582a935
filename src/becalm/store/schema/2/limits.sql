-- Those that people set, and the slowdowns that becalm does.
CREATE TABLE limits (
    name TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    -- JSON: the rate, the tokens, and how many calls and runs at once.
    allows TEXT NOT NULL,
    each_label TEXT
);

-- What has been used of each allowance. A worker locks only the rows that its calls need.
CREATE TABLE buckets (
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    value TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (name, unit, value)
);

-- The runs that parked for a bucket. A row counts only while its run has this fence.
CREATE TABLE limit_waits (
    run BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    value TEXT NOT NULL,
    priority INTEGER NOT NULL,
    turn TEXT NOT NULL,
    -- Each value of the label that takes turns has one run in each round.
    round BIGINT NOT NULL,
    PRIMARY KEY (run, name, unit, value)
);
CREATE INDEX limit_waits_next ON limit_waits (name, unit, value, priority DESC, round, run);
CREATE INDEX limit_waits_turn ON limit_waits (name, unit, value, priority, turn, round);
