-- Files that a subscription saved where a share will find them.
CREATE TABLE arrivals (
    -- A hash of the file's absolute path.
    place TEXT NOT NULL,
    hash  TEXT NOT NULL,
    -- Seconds since 1970.
    mtime INTEGER NOT NULL,
    -- JSON: the shares that it has passed.
    trail TEXT NOT NULL,
    -- Milliseconds since 1970.
    at    INTEGER NOT NULL,
    PRIMARY KEY (place, hash, mtime)
) STRICT, WITHOUT ROWID;
