-- The ids of the fleet's keys: none until the store is encrypted, and more than one during a rotation.
CREATE TABLE fleet_keys (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    -- 1 if values were stored before there was a key, or by a worker that lacks it. 2 while `key encrypt` deals with them.
    plain_left INTEGER NOT NULL
);

-- By the run's id, because its events outlive it. Only `erase` deletes one.
CREATE TABLE run_keys (
    run TEXT PRIMARY KEY,
    fleet_key TEXT NOT NULL,
    wrapped {bytes} NOT NULL
);

-- An artifact is any bytes, so its first ones do not tell.
ALTER TABLE artifacts ADD COLUMN encrypted INTEGER NOT NULL DEFAULT 0;

-- 1 for an object outside the store that is not encrypted.
ALTER TABLE contents ADD COLUMN plain_outside INTEGER NOT NULL DEFAULT 0;
