-- The latest `becalm move` that this store had a part in, and where that took the fleet.
ALTER TABLE fleet ADD COLUMN move TEXT NOT NULL DEFAULT '';
ALTER TABLE fleet ADD COLUMN moved_to TEXT NOT NULL DEFAULT '';
