-- The ledger, for SQLite and MySQL alike. Each engine fills in the words in braces.
-- Times are milliseconds since 1970.

CREATE TABLE ledger_facts (
    name  VARCHAR(20) NOT NULL PRIMARY KEY,
    value BIGINT NOT NULL
) {keyed};

-- One change of one file, or one table's part in a batch of rows. `at` never falls as `id` rises.
CREATE TABLE items (
    id       {id} NOT NULL PRIMARY KEY,
    at       BIGINT NOT NULL,
    share    VARCHAR(121) NOT NULL,
    seq      BIGINT NOT NULL,
    -- put, remove or rows.
    op       VARCHAR(6) NOT NULL,
    -- For rows, the table.
    path     TEXT NOT NULL,
    -- The starts of the path and of its last name, in lower case.
    path_key VARCHAR(100) NOT NULL,
    name_key VARCHAR(100) NOT NULL,
    -- In bytes, or in rows.
    size     BIGINT NOT NULL,
    -- These two stay null if the summary was lost, and only a receipt told of the file.
    mtime    BIGINT,
    blake3   VARCHAR(64)
) {plain};

CREATE INDEX items_by_time ON items (at);
CREATE INDEX items_by_share ON items (share, id);
CREATE INDEX items_by_seq ON items (share, seq);
CREATE INDEX items_by_path ON items (path_key);
CREATE INDEX items_by_name ON items (name_key);

-- What one subscription has done with one item.
CREATE TABLE deliveries (
    item         BIGINT NOT NULL,
    node         VARCHAR(60) NOT NULL,
    subscription VARCHAR(121) NOT NULL,
    outcome      VARCHAR(10) NOT NULL,
    at           BIGINT NOT NULL,
    -- How often it failed, when first, and why last.
    failures     BIGINT NOT NULL,
    failed_at    BIGINT,
    reason       TEXT,
    PRIMARY KEY (item, node, subscription)
) {keyed};

CREATE INDEX deliveries_by_node ON deliveries (node, item);
CREATE INDEX deliveries_by_outcome ON deliveries (outcome, item);

-- How much of each subscription's tally is in the totals, and the last batch of rows that it is known to have.
CREATE TABLE feeds (
    share        VARCHAR(121) NOT NULL,
    node         VARCHAR(60) NOT NULL,
    subscription VARCHAR(121) NOT NULL,
    at           BIGINT NOT NULL,
    since        BIGINT NOT NULL,
    files        BIGINT NOT NULL,
    bytes        BIGINT NOT NULL,
    records      BIGINT NOT NULL,
    upto         BIGINT NOT NULL,
    PRIMARY KEY (share, node, subscription)
) {keyed};

-- By minute or by day. A day's `at` is its date's midnight in UTC. An empty node stands for what was announced.
CREATE TABLE totals (
    span     VARCHAR(6) NOT NULL,
    at       BIGINT NOT NULL,
    share    VARCHAR(121) NOT NULL,
    node     VARCHAR(60) NOT NULL,
    files    BIGINT NOT NULL,
    bytes    BIGINT NOT NULL,
    records  BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    PRIMARY KEY (span, at, share, node)
) {keyed};

CREATE TABLE exceptions (
    id           VARCHAR(32) NOT NULL PRIMARY KEY,
    at           BIGINT NOT NULL,
    node         VARCHAR(60) NOT NULL,
    -- transfer, verification or outage.
    kind         VARCHAR(12) NOT NULL,
    share        VARCHAR(121) NOT NULL,
    subscription VARCHAR(121) NOT NULL,
    item         BIGINT,
    subject      TEXT NOT NULL,
    cause        TEXT NOT NULL,
    handling     VARCHAR(12) NOT NULL,
    -- When it last failed, and when it was over.
    failed_at    BIGINT NOT NULL,
    ended_at     BIGINT,
    retried_by   VARCHAR(60)
) {plain};

CREATE INDEX exceptions_by_time ON exceptions (at);
CREATE INDEX exceptions_by_node ON exceptions (node, ended_at);

CREATE TABLE samples (
    node        VARCHAR(60) NOT NULL,
    at          BIGINT NOT NULL,
    lag_seconds BIGINT NOT NULL,
    backlog     BIGINT NOT NULL,
    -- JSON, as on the wire. Null where the report had no new sample of the machine.
    host        MEDIUMTEXT,
    PRIMARY KEY (node, at)
) {plain};

CREATE INDEX samples_by_time ON samples (at, lag_seconds, backlog);

CREATE TABLE verifications (
    id           VARCHAR(32) NOT NULL PRIMARY KEY,
    at           BIGINT NOT NULL,
    node         VARCHAR(60) NOT NULL,
    subscription VARCHAR(121) NOT NULL,
    share        VARCHAR(121) NOT NULL,
    -- Who asked for it in the console, and whether to verify or to repair.
    asked_by     VARCHAR(60),
    task         VARCHAR(6),
    -- running, equal, repaired, different or failed.
    outcome      VARCHAR(10) NOT NULL,
    compared     BIGINT NOT NULL,
    found        BIGINT NOT NULL,
    remaining    BIGINT NOT NULL,
    -- The first differences, or why there is no result.
    detail       TEXT NOT NULL
) {plain};

CREATE INDEX verifications_by_time ON verifications (at);
CREATE INDEX verifications_by_node ON verifications (node, outcome);

-- Warnings and errors. Their times are in microseconds.
CREATE TABLE log_lines (
    at        BIGINT NOT NULL,
    node      VARCHAR(60) NOT NULL,
    level     VARCHAR(5) NOT NULL,
    component VARCHAR(20) NOT NULL,
    text      TEXT NOT NULL,
    PRIMARY KEY (at, node)
) {plain};

CREATE INDEX log_lines_by_node ON log_lines (node, at);

-- `id` is made of the sender and its own id for the letter. Only a sender's summary tells of a cargo message's facts.
CREATE TABLE letters (
    id        VARCHAR(32) NOT NULL PRIMARY KEY,
    at        BIGINT NOT NULL,
    node      VARCHAR(60) NOT NULL,
    sender    VARCHAR(20) NOT NULL,
    sender_id VARCHAR(64) NOT NULL,
    name      TEXT NOT NULL,
    size      BIGINT NOT NULL,
    priority  VARCHAR(10) NOT NULL,
    kind      VARCHAR(20),
    flight    VARCHAR(20),
    -- With spaces between.
    awbs      MEDIUMTEXT NOT NULL
) {plain};

CREATE INDEX letters_by_time ON letters (at, id);

-- An empty recipient stands for the letter as a whole.
CREATE TABLE letter_steps (
    letter    VARCHAR(32) NOT NULL,
    recipient VARCHAR(20) NOT NULL,
    at        BIGINT NOT NULL,
    stage     VARCHAR(10) NOT NULL,
    node      VARCHAR(60) NOT NULL,
    reason    TEXT,
    PRIMARY KEY (letter, recipient, at, stage)
) {plain};

-- What letters are found by. A row counts while its `at` is its letter's.
CREATE TABLE letter_terms (
    term   VARCHAR(30) NOT NULL,
    at     BIGINT NOT NULL,
    letter VARCHAR(32) NOT NULL,
    PRIMARY KEY (term, at, letter)
) {keyed};

CREATE INDEX letter_terms_by_letter ON letter_terms (letter);
