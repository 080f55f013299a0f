-- The file was unfinished at its origin.
ALTER TABLE arrivals ADD COLUMN growing INTEGER NOT NULL DEFAULT 0;
