-- What each recent change by a client of `becalm serve` came to, so that a repeat is answered and not done again.
CREATE TABLE requests (
    -- A digest of the request's random key.
    id TEXT PRIMARY KEY,
    at DOUBLE PRECISION NOT NULL,
    -- Encrypted under that key, which only the client keeps. So it gives away nothing of a run, even after `erase`.
    reply {bytes} NOT NULL
);
CREATE INDEX requests_at ON requests (at);
