-- The messages from which monitors make their ledgers. The newest is never removed.
CREATE TABLE outbox (
    seq          INTEGER PRIMARY KEY,
    -- Milliseconds since 1970.
    committed_at INTEGER NOT NULL,
    -- The size of all bodies up to this one, those that have been removed included.
    total_bytes  INTEGER NOT NULL,
    recipient    TEXT,
    -- JSON, as on the wire.
    body         TEXT NOT NULL
) STRICT;

-- One for each start of the node.
CREATE TABLE outbox_epochs (
    first_seq INTEGER PRIMARY KEY,
    epoch     TEXT NOT NULL,
    -- In a backup, on the last epoch: when the backup was taken.
    copied_at INTEGER
) STRICT;

-- How far each monitor has the outbox. The empty name stands for the broker.
CREATE TABLE outbox_readers (
    name    TEXT PRIMARY KEY,
    seq     INTEGER NOT NULL,
    seen_at INTEGER NOT NULL
) STRICT;

-- The `seq` of the change that brought the file, in the last share of its trail.
ALTER TABLE arrivals ADD COLUMN seq INTEGER;
