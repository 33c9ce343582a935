-- JSON: digests of the addresses that have the page, so that a retry goes only to the others.
ALTER TABLE pages ADD COLUMN reached TEXT NOT NULL DEFAULT '[]';
