-- How many calls the price was learnt from.
ALTER TABLE prices ADD COLUMN calls BIGINT NOT NULL DEFAULT 1;
