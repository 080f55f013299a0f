-- Times named *_at are milliseconds since 1970.

-- The queues that this node has made for its subscriptions.
CREATE TABLE queues (
    name       TEXT PRIMARY KEY,
    bindings   TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

-- One subscription's work on one share.
CREATE TABLE feeds (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    subscription TEXT NOT NULL,
    share        TEXT NOT NULL,
    -- The folder or database that it saves into.
    place        BLOB NOT NULL,
    -- JSON: its position, and what that depends on. A feed of rows has that in its database.
    standing     TEXT,
    -- JSON: the files that may have been renamed into place without being recorded below.
    intent       TEXT,
    -- JSON: the last verification.
    verification TEXT,
    created_at   INTEGER NOT NULL,
    -- When its subscription left the config.
    ended_at     INTEGER,
    UNIQUE (subscription, share)
) STRICT;

CREATE TABLE saved_files (
    feed       INTEGER NOT NULL,
    path       TEXT NOT NULL,
    -- The latest change that was taken on.
    epoch      TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    -- The hash that the producer has for this path. NULL once it has none.
    listed     TEXT,
    -- That content is not wanted.
    passed     INTEGER NOT NULL,
    -- The producer has yet to list it again.
    doubted    INTEGER NOT NULL DEFAULT 0,
    -- What was put into the folder, if anything was. mtime is RFC 3339.
    hash       TEXT,
    size       INTEGER,
    mtime      TEXT,
    mode       INTEGER,
    stamp      TEXT,
    saved_at   INTEGER,
    -- `keep_for` has removed it since.
    expired    INTEGER,
    changed_at INTEGER NOT NULL,
    -- The start of `hash`. Those fall all over an index, so a small file has '' until one is looked for.
    sought_by  TEXT,
    PRIMARY KEY (feed, path)
) STRICT, WITHOUT ROWID;

CREATE INDEX saved_files_by_content ON saved_files (feed, sought_by) WHERE sought_by IS NOT NULL;
