-- Noticing that the store went back in time.

-- What the database said of itself when the store last looked, or '' until it has.
ALTER TABLE fleet ADD COLUMN identity TEXT NOT NULL DEFAULT '';
