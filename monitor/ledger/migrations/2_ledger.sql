-- How far the ledger has each node's outbox.
CREATE TABLE outbox_offsets (
    node     VARCHAR(60) NOT NULL PRIMARY KEY,
    -- JSON: the last message that was recorded of each epoch, newest first.
    marks    MEDIUMTEXT NOT NULL,
    -- The ledger has all that the node committed up to this time.
    at       BIGINT NOT NULL,
    -- 1 while the node is known to have more, which is being sent again.
    is_behind BIGINT NOT NULL
) {keyed};

DROP TABLE feeds;

-- An item's id is made from its time, so that a late one takes its place among the others. The items that are here by
-- now are numbered from 1, so no new item may be older than they are.
INSERT INTO ledger_facts SELECT 'earliest_new_item', coalesce(max(at), 0) + 1 FROM items;

-- 0 while only a receipt has told of it.
ALTER TABLE items ADD COLUMN is_announced BIGINT NOT NULL DEFAULT 1;
-- When it was announced, if a receipt was recorded first and gave it its `at`.
ALTER TABLE items ADD COLUMN announced_at BIGINT;
-- Of a batch of rows. A producer that is restored uses a `seq` again, in another epoch.
ALTER TABLE items ADD COLUMN epoch VARCHAR(64);

-- Of a batch or a first load: the rows that the target has, and those that it still refuses.
ALTER TABLE deliveries ADD COLUMN rows_saved BIGINT;
ALTER TABLE deliveries ADD COLUMN rows_refused BIGINT;

-- The latest first load of each table by each subscription. Its item has the op 'load'.
CREATE TABLE loads (
    -- A hash of the share and the table.
    source       VARCHAR(32) NOT NULL,
    node         VARCHAR(60) NOT NULL,
    subscription VARCHAR(121) NOT NULL,
    item         BIGINT NOT NULL,
    at           BIGINT NOT NULL,
    size         BIGINT NOT NULL,
    is_open      BIGINT NOT NULL,
    PRIMARY KEY (source, node, subscription)
) {keyed};

-- A relay's item passes on this change of another share. For rows, `seq` is 0: a relay makes batches of its own.
CREATE TABLE relayed (
    share VARCHAR(121) NOT NULL,
    seq   BIGINT NOT NULL,
    item  BIGINT NOT NULL,
    PRIMARY KEY (share, seq, item)
) {keyed};

CREATE INDEX relayed_by_item ON relayed (item);

-- A hash of the file, row or letter that has failed, and of where it was going.
ALTER TABLE exceptions ADD COLUMN subject_key VARCHAR(32);

CREATE INDEX exceptions_by_subject ON exceptions (subject_key);

-- Letters. For those, `share` is the sending node and its mailbox's address.
ALTER TABLE totals ADD COLUMN mail BIGINT NOT NULL DEFAULT 0;

-- The letters that are in the totals. `id` is a hash of a letter and the mailbox that has sent or got it.
CREATE TABLE counted_letters (
    id VARCHAR(48) NOT NULL PRIMARY KEY,
    at BIGINT NOT NULL
) {keyed};

CREATE INDEX counted_letters_by_time ON counted_letters (at);

-- The code and the parameters of a cause, as JSON, beside its English text.
ALTER TABLE deliveries ADD COLUMN reason_coded TEXT;
ALTER TABLE exceptions ADD COLUMN cause_coded TEXT;
ALTER TABLE letter_steps ADD COLUMN reason_coded TEXT;
ALTER TABLE verifications ADD COLUMN detail_coded TEXT;

-- The joined node that had the recipient's address at the time. A later owner of the address does not see the letter.
ALTER TABLE letter_steps ADD COLUMN recipient_node VARCHAR(60);
