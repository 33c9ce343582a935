CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    -- SHA-256 of the secret. A slow hash would add nothing: the secret is 256 random bits.
    digest TEXT NOT NULL UNIQUE,
    actor TEXT NOT NULL,
    role TEXT NOT NULL,
    member_of TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    created_by TEXT NOT NULL,
    revoked_at DOUBLE PRECISION
);

-- Operators' actions are few among the events of runs. The condition is ACTIONS in overview.py.
CREATE INDEX events_deeds ON events (n) WHERE (via <> 'system' OR kind = 'hold') AND kind <> 'start';
