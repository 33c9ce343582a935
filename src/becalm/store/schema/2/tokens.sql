ALTER TABLE tokens ADD COLUMN expires_at DOUBLE PRECISION;
-- The agent and the selector that it is confined to, if any.
ALTER TABLE tokens ADD COLUMN agent TEXT;
ALTER TABLE tokens ADD COLUMN labels TEXT;

-- Who the provider said that its holder is, if it came from a single sign-on.
ALTER TABLE tokens ADD COLUMN issuer TEXT;
ALTER TABLE tokens ADD COLUMN subject TEXT;
