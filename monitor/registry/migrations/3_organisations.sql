-- The organisation of the user or token that made a change. Only that organisation is shown the name.
ALTER TABLE audit ADD COLUMN by_organisation TEXT NOT NULL DEFAULT '';

-- Earlier lines did not record it, so the account's present organisation stands in.
UPDATE audit SET by_organisation = coalesce(
    (SELECT organisation FROM users WHERE users.name = audit.by),
    (SELECT organisation FROM tokens WHERE tokens.name = audit.by),
    ''
);

-- What a route table held before it was changed or removed.
CREATE TABLE route_versions (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL,
    replaced_at INTEGER NOT NULL,
    replaced_by TEXT NOT NULL,
    rules       INTEGER NOT NULL,
    csv         TEXT NOT NULL
) STRICT;

CREATE INDEX route_versions_by_name ON route_versions (name, id);
