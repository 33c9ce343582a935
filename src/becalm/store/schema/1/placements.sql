-- The Temporal workflows that stand for a run. Only hints: a lost row costs a second workflow, never a second claim.
CREATE TABLE placements (
    -- The run's id, because a workflow must also hear that its run was pruned.
    run TEXT NOT NULL,
    workflow TEXT NOT NULL,
    -- Temporal's run id for the workflow, once it has answered.
    instance TEXT NOT NULL,
    queue TEXT NOT NULL,
    -- It has been woken, and is not woken again before this.
    quiet_until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, queue, workflow)
);
CREATE INDEX placements_woken ON placements (queue, quiet_until);
