-- A mark left by each recent operator's transaction, by which it recognises a commit whose reply was lost.
CREATE TABLE commits (
    at DOUBLE PRECISION NOT NULL,
    token TEXT NOT NULL,
    PRIMARY KEY (at, token)
);
