-- For a Sarracenia feed: the latest notice of each file, and the latest removal or rename of each folder.
CREATE TABLE sr3_history (
    feed      INTEGER NOT NULL,
    path      TEXT NOT NULL,
    is_folder INTEGER NOT NULL,
    -- Microseconds since 1970 by the producer's clock: when the file got this path, and when its content was announced.
    placed    INTEGER NOT NULL,
    published INTEGER NOT NULL,
    -- A renamed folder's new path and URL.
    new_path  TEXT,
    new_url   TEXT,
    noted_at  INTEGER NOT NULL,
    PRIMARY KEY (feed, path, is_folder)
) STRICT, WITHOUT ROWID;
