-- The file was unfinished when this version was read, so only those who follow growing files save it.
ALTER TABLE shared_files ADD COLUMN growing INTEGER NOT NULL DEFAULT 0;
-- This version begins with the one before it.
ALTER TABLE shared_files ADD COLUMN appended INTEGER NOT NULL DEFAULT 0;
-- JSON: the identity of each disk that is mounted inside the folder, by the key of its path.
ALTER TABLE shares ADD COLUMN disks TEXT NOT NULL DEFAULT '{}';
-- JSON: since when each file has been waited for that its writer holds up, by the key of its path.
ALTER TABLE shares ADD COLUMN unfinished TEXT NOT NULL DEFAULT '{}';
