-- For each run under which its own agent was spawned again: what the tripwire on that has counted.
CREATE TABLE families (
    run TEXT PRIMARY KEY,
    -- How many such runs were spawned since it last tripped.
    spawned BIGINT NOT NULL,
    -- How deep they had got when it last tripped.
    depth BIGINT NOT NULL
);
