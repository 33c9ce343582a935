-- The ledger. All of these are empty until `becalm ledger init`.

-- One row.
CREATE TABLE ledger (
    -- What the salts of the public digests are derived from. Never published.
    pepper {bytes} NOT NULL,
    -- The id of the key that workers seal journal heads with, or '' before any has.
    sealed_by TEXT NOT NULL,
    -- Lets the first worker that has the newest key seal the runs that exist. It is deleted when used, and
    -- cannot be made without the key, so nobody gets a second round by removing the seals.
    ticket {bytes}
);

CREATE TABLE ledger_keys (
    n INTEGER PRIMARY KEY,
    public TEXT NOT NULL,
    -- A note by which the key before it names this one. NULL for the first key, and after a lost one.
    handover TEXT
);

CREATE TABLE ledger_entries (
    place BIGINT PRIMARY KEY,
    event BIGINT NOT NULL UNIQUE,
    body {bytes} NOT NULL
);

-- The tree's hashes, laid out as they are published.
CREATE TABLE ledger_tiles (
    level INTEGER NOT NULL,
    number BIGINT NOT NULL,
    hashes {bytes} NOT NULL,
    PRIMARY KEY (level, number)
);

-- Entries and the signed head that covers them are always written together.
CREATE TABLE ledger_heads (
    size BIGINT PRIMARY KEY,
    note {bytes} NOT NULL
);
