-- Format 1. Each later folder changes the format before it, for a new store as for an old one.
-- {serial}, {bytes} and {money} are filled in by each dialect.
-- Times are seconds since 1970 on the store's clock. Money is in picodollars.

CREATE TABLE fleet (
    id TEXT NOT NULL,
    format INTEGER NOT NULL,
    -- Rises with every change that a worker may want to hear of.
    version BIGINT NOT NULL DEFAULT 0,
    -- Rises with every change to holds and budgets.
    rules BIGINT NOT NULL DEFAULT 0,
    -- Moved only by tests.
    clock_offset DOUBLE PRECISION NOT NULL DEFAULT 0
);

CREATE TABLE runs (
    n {serial},
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    labels TEXT NOT NULL,
    -- [[id, agent], ...] from the parent up.
    ancestors TEXT NOT NULL,
    parent BIGINT,
    -- Never 'paused': that is derived from the holds.
    status TEXT NOT NULL,
    because TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    -- When it may be claimed, if ever.
    ready_at DOUBLE PRECISION,
    -- The upstream whose hold it parked for.
    needs TEXT,
    worker TEXT,
    fence BIGINT NOT NULL DEFAULT 0,
    -- The latest fence under which the checkpoint passed validation.
    validated BIGINT NOT NULL DEFAULT 0,
    -- Counts news (a message, a decision) since the claim, so that none is missed while parking.
    pokes BIGINT NOT NULL DEFAULT 0,
    cancel TEXT,
    -- 1 if an effect may be open, so that the journal must be read before the run is ended.
    unsure INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    calls BIGINT NOT NULL DEFAULT 0,
    calls_at_claim BIGINT NOT NULL DEFAULT 0,
    -- The code digests that refused it, or '*' when no code can help.
    refused_by TEXT NOT NULL DEFAULT '',
    base_seq BIGINT NOT NULL DEFAULT 0,
    head_seq BIGINT NOT NULL DEFAULT 0,
    head_hash {bytes} NOT NULL,
    -- A keyed hash of the head, once workers have the ledger's key.
    seal {bytes}
);
CREATE INDEX runs_ready ON runs (ready_at, n) WHERE ready_at IS NOT NULL;
CREATE INDEX runs_worker ON runs (worker) WHERE worker IS NOT NULL;
CREATE INDEX runs_status ON runs (status, n);
CREATE INDEX runs_agent ON runs (agent, n);

-- Labels, and each ancestor's id and agent under the keys '@run' and '@agent'.
CREATE TABLE tags (
    run BIGINT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run, key, value)
);
CREATE INDEX tags_value ON tags (key, value, run);

CREATE TABLE journal (
    run BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    body {bytes} NOT NULL,
    hash {bytes} NOT NULL
);
CREATE UNIQUE INDEX journal_run ON journal (run, seq);

-- Messages, operators' decisions, and evidence from a worker that lost the run.
CREATE TABLE inbox (
    n {serial},
    run BIGINT NOT NULL,
    kind TEXT NOT NULL,
    topic TEXT NOT NULL,
    id TEXT NOT NULL,
    body {bytes} NOT NULL,
    taken INTEGER NOT NULL DEFAULT 0,
    UNIQUE (run, kind, id)
);
CREATE INDEX inbox_unread ON inbox (run, kind, topic, n) WHERE taken = 0;

CREATE TABLE artifacts (
    run BIGINT NOT NULL,
    name TEXT NOT NULL,
    data {bytes} NOT NULL,
    saved_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, name)
);

CREATE TABLE holds (
    number BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    scope TEXT NOT NULL,
    kind TEXT NOT NULL,
    reason TEXT NOT NULL,
    actor TEXT NOT NULL,
    detail TEXT NOT NULL,
    placed_at DOUBLE PRECISION NOT NULL,
    interrupt_at DOUBLE PRECISION,
    quiet_at DOUBLE PRECISION,
    lifted_at DOUBLE PRECISION,
    lifted_by TEXT,
    ramp_s DOUBLE PRECISION NOT NULL DEFAULT 0,
    resumed_at DOUBLE PRECISION,
    -- When its ramp ends; far in the future until it is lifted.
    ends_at DOUBLE PRECISION NOT NULL DEFAULT 1e18
);
CREATE INDEX holds_id ON holds (id, number);
CREATE INDEX holds_end ON holds (ends_at);

CREATE TABLE workers (
    id TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    -- Equal for processes that can see each other's process ids.
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    process_start TEXT NOT NULL,
    agents TEXT NOT NULL,
    code TEXT NOT NULL,
    concurrency INTEGER NOT NULL,
    lease_s DOUBLE PRECISION NOT NULL,
    dead_after_s DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL,
    -- Its latest commit, by which it recognises one whose reply was lost.
    batch BIGINT NOT NULL DEFAULT 0,
    -- 1 from when a peer takes its runs until it has noticed.
    expired INTEGER NOT NULL DEFAULT 0,
    -- The rules that its gates enforce, the holds that its calls still delay, and those calls.
    report TEXT NOT NULL DEFAULT '{}'
);

-- A run that was taken from a worker which may still have a call of it in flight.
CREATE TABLE ghosts (
    run BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    worker TEXT NOT NULL,
    PRIMARY KEY (run, fence)
);

CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    input_schema TEXT NOT NULL,
    labels TEXT NOT NULL
);

-- Written under the exclusive lock or that of the fleet's row, so the order of n is the order of commits.
CREATE TABLE events (
    n {serial},
    at DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    actor TEXT NOT NULL,
    via TEXT NOT NULL,
    run TEXT,
    reason TEXT,
    data TEXT NOT NULL
);
CREATE INDEX events_run ON events (run, n) WHERE run IS NOT NULL;

CREATE TABLE budgets (
    name TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    cap TEXT NOT NULL,
    each_run INTEGER NOT NULL,
    per TEXT
);

CREATE TABLE accounts (
    budget TEXT NOT NULL,
    period TEXT NOT NULL,
    run TEXT NOT NULL,
    -- JSON, because its integers have no upper limit.
    account TEXT NOT NULL,
    PRIMARY KEY (run, budget, period)
);

CREATE TABLE reservations (
    run BIGINT NOT NULL,
    id TEXT NOT NULL,
    reservation TEXT NOT NULL,
    PRIMARY KEY (run, id)
);

-- The most that a call of each name has cost under a budget.
CREATE TABLE prices (
    name TEXT PRIMARY KEY,
    usd {money} NOT NULL,
    tokens BIGINT NOT NULL,
    -- 1 while its latest call under a dollar budget reported no cost.
    silent INTEGER NOT NULL
);

CREATE TABLE spend (
    run BIGINT NOT NULL,
    name TEXT NOT NULL,
    hour BIGINT NOT NULL,
    agent TEXT NOT NULL,
    usd {money} NOT NULL,
    tokens BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    estimated BIGINT NOT NULL,
    PRIMARY KEY (run, name, hour)
);
-- Holds all that the report of spend adds up, so that the report reads no row and sorts nothing.
CREATE INDEX spend_hour ON spend (hour, agent, name, usd, tokens, calls, estimated);

CREATE TABLE reviews (
    n {serial},
    id TEXT NOT NULL UNIQUE,
    run BIGINT NOT NULL,
    -- open, approved, answered, rejected, expired or withdrawn.
    status TEXT NOT NULL,
    -- What was asked: the call, its arguments, the agent's state and the policy. Never changed.
    request {bytes} NOT NULL,
    -- What people have said so far.
    response {bytes} NOT NULL,
    opened_at DOUBLE PRECISION NOT NULL,
    closed_at DOUBLE PRECISION
);
CREATE INDEX reviews_status ON reviews (status, n);
CREATE INDEX reviews_run ON reviews (run);
