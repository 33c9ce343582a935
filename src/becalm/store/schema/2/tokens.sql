ALTER TABLE tokens ADD COLUMN expires_at DOUBLE PRECISION;
-- The agent and the selector that it is confined to, if any.
ALTER TABLE tokens ADD COLUMN agent TEXT;
ALTER TABLE tokens ADD COLUMN labels TEXT;
