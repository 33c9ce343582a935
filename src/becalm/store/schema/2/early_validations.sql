-- What a worker found when it validated a paused run without claiming it.
CREATE TABLE early_validations (
    run BIGINT NOT NULL,
    -- The digest of the worker's code.
    code TEXT NOT NULL,
    worker TEXT NOT NULL,
    -- The run's fence then. The row says nothing once the run has been claimed again.
    fence BIGINT NOT NULL,
    -- 'begun', 'kept', 'passed', 'refused', 'skipped' or 'due'.
    state TEXT NOT NULL,
    because TEXT,
    PRIMARY KEY (run, code)
);
CREATE INDEX early_validations_state ON early_validations (state, worker);

-- Whoever changes or deletes a journal's rows voids its early validation, so that the resume reads them again.
-- Each dialect puts a line break in place of its own name, which ends the comment.
-- {sqlite}CREATE TRIGGER journal_changed AFTER UPDATE ON journal
-- {sqlite}    BEGIN DELETE FROM early_validations WHERE run = old.run; END;
-- {sqlite}CREATE TRIGGER journal_deleted AFTER DELETE ON journal
-- {sqlite}    BEGIN DELETE FROM early_validations WHERE run = old.run; END;
-- {postgres}CREATE OR REPLACE FUNCTION void_early_validations() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
-- {postgres}    EXECUTE format('DELETE FROM %I.early_validations WHERE run IN (SELECT run FROM edited)', TG_TABLE_SCHEMA);
-- {postgres}    RETURN NULL;
-- {postgres}END $$;
-- {postgres}CREATE TRIGGER journal_changed AFTER UPDATE ON journal REFERENCING OLD TABLE AS edited
-- {postgres}    FOR EACH STATEMENT EXECUTE FUNCTION void_early_validations();
-- {postgres}CREATE TRIGGER journal_deleted AFTER DELETE ON journal REFERENCING OLD TABLE AS edited
-- {postgres}    FOR EACH STATEMENT EXECUTE FUNCTION void_early_validations();
