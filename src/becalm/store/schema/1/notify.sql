CREATE TABLE notifiers (
    name TEXT PRIMARY KEY,
    -- Holds credentials, like secret. Only a webhook has a secret.
    url TEXT NOT NULL,
    secret TEXT,
    service TEXT NOT NULL,
    topics TEXT NOT NULL,
    scope TEXT NOT NULL,
    console TEXT,
    -- The last event that it has turned into pages.
    read_to BIGINT NOT NULL,
    -- The process that is sending one of its pages, and when another may be sent.
    sender TEXT,
    free_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    -- 1 once the receiver has asked for no more.
    stopped INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE pages (
    id TEXT PRIMARY KEY,
    notifier TEXT NOT NULL,
    topic TEXT NOT NULL,
    cause TEXT NOT NULL,
    -- JSON: what may be said of its first event.
    facts TEXT NOT NULL,
    -- The earlier page on the same cause, if this one waits because nobody had dealt with that.
    follows TEXT,
    opened_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,
    -- JSON, fixed at the first attempt so that every retry says the same.
    message TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    sent_at DOUBLE PRECISION
);
CREATE INDEX pages_cause ON pages (notifier, topic, cause, opened_at);
CREATE INDEX pages_unsent ON pages (notifier, due_at) WHERE sent_at IS NULL;

-- The events that a page announces. ref is the hold or the review.
CREATE TABLE page_items (
    page TEXT NOT NULL,
    event BIGINT NOT NULL,
    run TEXT,
    ref TEXT,
    PRIMARY KEY (page, event)
);
