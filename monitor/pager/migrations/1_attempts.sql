-- Each try at sending a page. Times are milliseconds since 1970.
CREATE TABLE page_attempts (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    at        INTEGER NOT NULL,
    channel   TEXT NOT NULL,
    -- Empty for a channel that posts to a fixed place.
    recipient TEXT NOT NULL,
    contact   TEXT,
    outcome   TEXT NOT NULL,
    error     TEXT,
    text      TEXT NOT NULL,
    -- JSON: the ids of the alerts that it was about, and of its news.
    alerts    TEXT NOT NULL,
    news      TEXT NOT NULL
) STRICT;

CREATE INDEX page_attempts_by_time ON page_attempts (at);
CREATE INDEX page_attempts_by_recipient ON page_attempts (channel, recipient, at);

-- Whom a channel has failed to reach, until it reaches them again.
CREATE TABLE unreached (
    channel   TEXT NOT NULL,
    recipient TEXT NOT NULL,
    at        INTEGER NOT NULL,
    error     TEXT NOT NULL,
    PRIMARY KEY (channel, recipient)
) STRICT;
