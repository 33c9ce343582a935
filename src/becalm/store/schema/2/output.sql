-- What runs emit, for those who follow them. It is no part of a checkpoint.
CREATE TABLE output (
    run BIGINT NOT NULL,
    -- The claim's fence in the upper 32 bits, so that a chunk which a power cut loses never shares its place.
    place BIGINT NOT NULL,
    -- The run's base_seq, which `continue_as_new` moves.
    cycle BIGINT NOT NULL,
    -- The journal entry that it came after. A crash may have lost that entry, if it was a timer's.
    seq BIGINT NOT NULL,
    kind TEXT NOT NULL,
    -- The call that it came from, or NULL for the agent's own code.
    source TEXT,
    -- A digest of the value, if the agent's own code emitted it. A replay leaves out what it finds here.
    digest TEXT,
    body {bytes} NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, place)
);
