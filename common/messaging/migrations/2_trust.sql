-- The directory as the monitor signed it, this node's standing, and the number of its last run. Each is JSON.
CREATE TABLE trust (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- For each queue, the serial of the latest signed message of each sender that was handled.
CREATE TABLE serials (
    queue  TEXT NOT NULL,
    sender TEXT NOT NULL,
    run    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (queue, sender)
) STRICT, WITHOUT ROWID;
