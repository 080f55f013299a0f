-- The monitor's own state. It is apart from the ledger, so that alerts go on while that is away,
-- and an alert is saved in one transaction with its pages. Times are milliseconds since 1970.

CREATE TABLE known_nodes (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE alerts (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    node      TEXT NOT NULL,
    metric    TEXT NOT NULL,
    -- The highest level that it reached.
    peak      TEXT NOT NULL,
    opened_at INTEGER NOT NULL,
    closed_at INTEGER,
    -- It is open, or somebody has yet to hear that it closed.
    live      INTEGER NOT NULL,
    body      TEXT NOT NULL
) STRICT;

CREATE INDEX alerts_live ON alerts (id) WHERE live;
CREATE INDEX alerts_by_node ON alerts (node, id);

CREATE TABLE silences (
    id   INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- What was set in the console. The body has the keys of the config file's section, as JSON.
CREATE TABLE console_settings (
    kind TEXT NOT NULL,
    id   TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT;

CREATE TABLE users (
    name     TEXT PRIMARY KEY COLLATE NOCASE,
    role     TEXT NOT NULL,
    -- An Argon2id hash.
    password TEXT NOT NULL,
    organisation TEXT NOT NULL DEFAULT ''
) STRICT;

-- Sessions and tokens are known by the SHA-256 of their secret.
CREATE TABLE sessions (
    digest  TEXT PRIMARY KEY,
    user    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    ends_at INTEGER NOT NULL
) STRICT;

CREATE TABLE tokens (
    name       TEXT PRIMARY KEY COLLATE NOCASE,
    role       TEXT NOT NULL,
    digest     TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL,
    organisation TEXT NOT NULL
) STRICT;

-- The register from which the directory is made. `key` and `body` are JSON.
CREATE TABLE register (
    kind TEXT NOT NULL,
    key  TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;

CREATE TABLE audit (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    at            INTEGER NOT NULL,
    by            TEXT NOT NULL,
    action        TEXT NOT NULL,
    share         TEXT,
    node          TEXT,
    detail        TEXT NOT NULL,
    -- Those of the share's node and of the node, at the time. Their users may read it.
    owner         TEXT,
    organisation  TEXT
) STRICT;

CREATE INDEX audit_by_share ON audit (share, node);
