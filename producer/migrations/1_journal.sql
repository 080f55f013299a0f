-- Times named *_at are milliseconds since 1970.
CREATE TABLE shares (
    id        INTEGER PRIMARY KEY,
    name      TEXT NOT NULL UNIQUE,
    -- Download tokens are made with it.
    secret    BLOB NOT NULL,
    -- The identity of the folder that the journal describes.
    root      TEXT NOT NULL DEFAULT '',
    seq       INTEGER NOT NULL DEFAULT 0,
    -- The broker has confirmed at least the changes up to here.
    published INTEGER NOT NULL DEFAULT 0,
    -- Tombstones up to here may have been forgotten.
    floor     INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE epochs (
    id       INTEGER PRIMARY KEY,
    share    INTEGER NOT NULL,
    epoch    TEXT NOT NULL,
    -- NULL for the epoch that is running.
    last_seq INTEGER,
    UNIQUE (share, epoch)
) STRICT;

-- One row for each path. A tombstone keeps what the file last was.
CREATE TABLE shared_files (
    share      INTEGER NOT NULL,
    path       TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    live       INTEGER NOT NULL,
    hash       TEXT NOT NULL,
    mode       INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    -- Nanoseconds since 1970.
    mtime      INTEGER NOT NULL,
    ctime      INTEGER NOT NULL,
    inode      INTEGER NOT NULL,
    -- The same file was announced under another name before.
    renamed    INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    PRIMARY KEY (share, path)
) STRICT, WITHOUT ROWID;

CREATE UNIQUE INDEX shared_files_by_seq ON shared_files (share, seq);
CREATE INDEX shared_files_by_content ON shared_files (share, hash, live, inode);

CREATE TABLE subscribers (
    share        TEXT NOT NULL,
    node         TEXT NOT NULL,
    subscription TEXT NOT NULL,
    seen_at      INTEGER NOT NULL,
    epoch        TEXT,
    seq          INTEGER NOT NULL DEFAULT 0,
    backlog      INTEGER NOT NULL DEFAULT 0,
    parked       INTEGER NOT NULL DEFAULT 0,
    last_failure TEXT,
    PRIMARY KEY (share, node, subscription)
) STRICT, WITHOUT ROWID;
