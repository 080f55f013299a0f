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
    -- The same for Sarracenia's notices.
    told_sr3  INTEGER NOT NULL DEFAULT 0,
    -- Tombstones up to here may have been forgotten.
    floor     INTEGER NOT NULL DEFAULT 0,
    -- When it was first shared. NULL once the files from before then are all in the journal.
    opened_at INTEGER,
    -- When it was found to have left the config.
    ended_at  INTEGER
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
    -- It was in the folder before that was first shared.
    initial    INTEGER NOT NULL,
    -- JSON: the shares that it passed on its way here.
    trail      TEXT NOT NULL,
    changed_at INTEGER NOT NULL,
    -- The start of its hash. Those fall all over an index, so a small file has '' until one is looked for.
    sought_by  TEXT NOT NULL,
    PRIMARY KEY (share, path)
) STRICT, WITHOUT ROWID;

CREATE UNIQUE INDEX shared_files_by_seq ON shared_files (share, seq);
CREATE INDEX shared_files_by_content ON shared_files (share, sought_by, live, inode);

-- The versions that `hold` keeps. Each row began as a row of shared_files.
CREATE TABLE held_files (
    share      INTEGER NOT NULL,
    seq        INTEGER NOT NULL,
    path       TEXT NOT NULL,
    hash       TEXT NOT NULL,
    mode       INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    mtime      INTEGER NOT NULL,
    initial    INTEGER NOT NULL,
    trail      TEXT NOT NULL,
    changed_at INTEGER NOT NULL,
    -- Its name in the spool.
    copy       TEXT NOT NULL,
    PRIMARY KEY (share, seq)
) STRICT, WITHOUT ROWID;

CREATE INDEX held_files_by_path ON held_files (share, path);
CREATE INDEX held_files_by_content ON held_files (share, hash);

CREATE TABLE groups (
    share    TEXT NOT NULL,
    name     TEXT NOT NULL,
    -- JSON: what it wants, how far it has been offered, and what it has not finished of that.
    standing TEXT NOT NULL,
    seen_at  INTEGER NOT NULL,
    PRIMARY KEY (share, name)
) STRICT;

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
    -- JSON, for a collector: what it has, and what it selects.
    collected    TEXT,
    filter       TEXT,
    PRIMARY KEY (share, node, subscription)
) STRICT, WITHOUT ROWID;

CREATE TABLE table_shares (
    name      TEXT PRIMARY KEY,
    -- The mark at which its stream of rows ends.
    epoch     TEXT NOT NULL,
    seq       INTEGER NOT NULL DEFAULT 0,
    published INTEGER NOT NULL DEFAULT 0,
    -- JSON: what its capture must remember.
    memory    TEXT,
    ended_at  INTEGER
) STRICT;

CREATE TABLE row_batches (
    share       TEXT NOT NULL,
    seq         INTEGER NOT NULL,
    epoch       TEXT NOT NULL,
    -- The epoch of the mark that it follows, whose seq is one less.
    after_epoch TEXT NOT NULL,
    made_at     INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    -- JSON, both as in a notice.
    summary     TEXT NOT NULL,
    tables      BLOB NOT NULL,
    UNIQUE (share, seq)
) STRICT;
