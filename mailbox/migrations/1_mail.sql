-- Times are milliseconds since 1970. `mailbox` is the address of the one that a row belongs to.

-- A letter that was taken. Each retry has a row of its own, with the same `id`.
CREATE TABLE mail_letters (
    seq       INTEGER PRIMARY KEY,
    mailbox   TEXT NOT NULL,
    id        TEXT NOT NULL,
    -- The caller's idempotency key.
    key       TEXT,
    letter    TEXT NOT NULL,
    -- Of its file, while that is in OUT.
    inode     INTEGER,
    -- Whether it has gone to BAK or ERR.
    filed     INTEGER NOT NULL DEFAULT 0,
    -- How often its copies have changed since it was last looked at for filing.
    news      INTEGER NOT NULL,
    -- The mtime, in seconds, of its file in ERR, until that is retried.
    in_err    INTEGER,
    -- It is set once nothing more can happen to it.
    forget_at INTEGER
) STRICT;

CREATE INDEX mail_letters_by_id ON mail_letters (id);
CREATE INDEX mail_letters_by_key ON mail_letters (mailbox, key) WHERE key IS NOT NULL;
CREATE INDEX mail_letters_in_out ON mail_letters (inode) WHERE inode IS NOT NULL;
CREATE INDEX mail_letters_in_err ON mail_letters (in_err) WHERE in_err IS NOT NULL;
CREATE INDEX mail_letters_with_news ON mail_letters (mailbox, seq) WHERE news > 0;
CREATE INDEX mail_letters_ended ON mail_letters (forget_at) WHERE forget_at IS NOT NULL;

-- The bytes of small letters. Those of larger ones are files in the state folder.
CREATE TABLE mail_contents (
    letter INTEGER PRIMARY KEY,
    bytes  BLOB NOT NULL
) STRICT;

-- A letter on its way to one recipient.
CREATE TABLE mail_copies (
    seq       INTEGER PRIMARY KEY,
    letter    INTEGER NOT NULL REFERENCES mail_letters ON DELETE CASCADE,
    mailbox   TEXT NOT NULL,
    recipient TEXT NOT NULL,
    -- Where it is posted to, and under which id. They are the recipient and the letter's, unless a gateway gets it.
    address   TEXT NOT NULL,
    id        TEXT NOT NULL,
    urgent    INTEGER NOT NULL,
    -- When it was taken, less its head start. The lowest goes first.
    turn      INTEGER NOT NULL,
    taken_at  INTEGER NOT NULL,
    deadline  INTEGER NOT NULL,
    -- waiting, posted, delivered or failed, and since when.
    stage     TEXT NOT NULL DEFAULT 'waiting',
    at        INTEGER NOT NULL,
    -- The bytes that are still to be posted, as JSON. Null is all of them.
    unsent    TEXT,
    -- Rises from one posting to the next. It is null until the broker has had the whole copy.
    mark      INTEGER,
    reason    TEXT,
    -- Whether a file in ERR has told of its failure.
    reported  INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX mail_copies_by_letter ON mail_copies (letter);
CREATE INDEX mail_copies_by_id ON mail_copies (id);
CREATE INDEX mail_copies_waiting ON mail_copies (mailbox, address, urgent, turn) WHERE stage = 'waiting';
CREATE INDEX mail_copies_posted ON mail_copies (mailbox, address, urgent, mark) WHERE stage = 'posted';
CREATE INDEX mail_copies_open ON mail_copies (mailbox, deadline) WHERE stage IN ('waiting', 'posted');

-- The open copies that must stay in order. A thread is a sender, a recipient, and an air waybill or flight.
CREATE TABLE mail_threads (
    thread TEXT NOT NULL,
    copy   INTEGER NOT NULL,
    PRIMARY KEY (copy, thread)
) STRICT, WITHOUT ROWID;

CREATE INDEX mail_threads_in_order ON mail_threads (thread, copy);

CREATE VIEW mail_predecessors AS SELECT copy,
    (SELECT max(copy) FROM mail_threads WHERE thread = later.thread AND copy < later.copy) AS predecessor
    FROM mail_threads AS later;

CREATE TRIGGER mail_copy_moves_on AFTER UPDATE OF stage ON mail_copies WHEN new.stage <> 'waiting' BEGIN
    UPDATE mail_letters SET news = news + 1 WHERE seq = new.letter;
    DELETE FROM mail_threads WHERE copy = new.seq AND new.stage <> 'posted';
END;

-- Every address that a mailbox has written to.
CREATE TABLE mail_addresses (
    mailbox TEXT NOT NULL,
    address TEXT NOT NULL,
    -- When the broker last had a queue for it.
    seen_at INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (mailbox, address)
) STRICT, WITHOUT ROWID;

-- Every file that was put into IN.
CREATE TABLE mail_in (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    mailbox   TEXT NOT NULL,
    sender    TEXT NOT NULL,
    id        TEXT NOT NULL,
    -- What the sender was told, as JSON. It is null for a file that is itself a receipt.
    receipt   TEXT,
    -- How the file can be found again, as JSON. It is null once that is known to be gone.
    file      TEXT,
    forget_at INTEGER NOT NULL
) STRICT;

CREATE INDEX mail_in_by_id ON mail_in (id) WHERE receipt IS NOT NULL;
CREATE INDEX mail_in_unread ON mail_in (mailbox, seq) WHERE file IS NOT NULL;
CREATE INDEX mail_in_by_age ON mail_in (forget_at);

-- Letters of which some packets have come.
CREATE TABLE mail_parts (
    mailbox   TEXT NOT NULL,
    sender    TEXT NOT NULL,
    id        TEXT NOT NULL,
    part      TEXT NOT NULL,
    forget_at INTEGER NOT NULL,
    PRIMARY KEY (mailbox, sender, id)
) STRICT, WITHOUT ROWID;

-- The work files that a tray last staged, with their final names, as JSON.
CREATE TABLE mail_staged (
    mailbox TEXT NOT NULL,
    tray    TEXT NOT NULL,
    files   TEXT NOT NULL,
    PRIMARY KEY (mailbox, tray)
) STRICT;

-- The last route table that was good.
CREATE TABLE mail_routes (
    mailbox TEXT PRIMARY KEY,
    csv     TEXT NOT NULL
) STRICT;
