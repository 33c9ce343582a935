-- The files of runs' workspaces: packs, and lists of changes. The journal names them by digest.
CREATE TABLE contents (
    run BIGINT NOT NULL,
    digest TEXT NOT NULL,
    -- The latest base_seq of the run that needs it, which `continue_as_new` moves.
    cycle BIGINT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    -- Where it is, if it has no data here. The row comes first, so that nothing outside is ever unknown to `prune`.
    url TEXT,
    data {bytes},
    PRIMARY KEY (run, digest)
);

-- Objects outside the store that no run needs any more, until `prune` has deleted them.
CREATE TABLE unused_contents (url TEXT PRIMARY KEY);
