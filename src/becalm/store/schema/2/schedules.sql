-- A tick is a whole number of seconds since 1970.
CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    -- The input of its runs, as a journal keeps it, and 1 if that was given as JSON.
    input {bytes} NOT NULL,
    from_json INTEGER NOT NULL,
    labels TEXT NOT NULL,
    cron TEXT,
    zone TEXT NOT NULL,
    every_s BIGINT,
    overlap TEXT NOT NULL,
    missed TEXT NOT NULL,
    -- The parameter that is given the tick's time.
    time_as TEXT,
    -- The earliest that has been neither started nor skipped. It moves in the transaction that does either.
    next_tick BIGINT NOT NULL,
    started BIGINT NOT NULL,
    last_run TEXT,
    last_started_at DOUBLE PRECISION,
    skipped BIGINT NOT NULL,
    -- JSON: the latest stretches of skipped ticks. The events have them all.
    skips TEXT NOT NULL
);
