-- The console's forms that were sent lately, so that one which is sent again does nothing more.
CREATE TABLE forms (
    -- A digest of who sent it, and of the random value that its page gave it.
    id TEXT PRIMARY KEY,
    -- A digest of all that it said, that random value included.
    digest TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    -- The page that it led to, or NULL until it is dealt with.
    led_to TEXT
);
CREATE INDEX forms_at ON forms (at);
