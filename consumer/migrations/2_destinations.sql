-- The way from the state folder to the feed's place. It stays the same when a node is moved as a whole.
ALTER TABLE feeds ADD COLUMN place_from_state BLOB;

-- Files of a mirror that were saved as a hard link to another, in case they are its new name.
CREATE TABLE linked_files (
    feed      INTEGER NOT NULL,
    path      TEXT NOT NULL,
    -- The path that it was linked to.
    twin      TEXT NOT NULL,
    -- Milliseconds since 1970, or 0 once the twin has been removed.
    linked_at INTEGER NOT NULL,
    PRIMARY KEY (feed, path)
) STRICT, WITHOUT ROWID;

CREATE INDEX linked_files_by_twin ON linked_files (feed, twin);
CREATE INDEX linked_files_by_age ON linked_files (feed, linked_at);

-- What was saved is a version of a file that was unfinished at its source.
ALTER TABLE saved_files ADD COLUMN growing INTEGER NOT NULL DEFAULT 0;
