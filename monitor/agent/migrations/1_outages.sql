-- Times in which the node could not use the broker, in milliseconds since 1970.
CREATE TABLE outages (
    began INTEGER PRIMARY KEY,
    ended INTEGER,
    cause TEXT NOT NULL,
    -- The node has paged about it by itself, and owes the news of its end.
    paged INTEGER NOT NULL DEFAULT 0
) STRICT;
