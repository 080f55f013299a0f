-- Times are milliseconds since 1970.
CREATE TABLE jobs (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    owner         TEXT NOT NULL,
    lane          TEXT NOT NULL,
    -- An owner's jobs with the same key run one at a time, oldest first.
    key           TEXT NOT NULL,
    label         TEXT NOT NULL,
    payload       TEXT NOT NULL,
    -- It is taken as if it had fallen due this much earlier.
    head_start    INTEGER NOT NULL,
    bytes         INTEGER NOT NULL,
    created_at    INTEGER NOT NULL,
    -- For a parked job, when it was parked.
    due_at        INTEGER NOT NULL,
    attempts      INTEGER NOT NULL DEFAULT 0,
    failing_since INTEGER,
    reason        TEXT,
    parked        INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX jobs_due ON jobs (owner, lane, due_at - head_start, due_at) WHERE NOT parked;
CREATE INDEX jobs_by_key ON jobs (owner, key);
CREATE INDEX jobs_parked ON jobs (owner) WHERE parked;
