-- A setting belongs to the organisation whose account made it, and each organisation has its own names.
CREATE TABLE owned_settings (
    -- Empty for the network's own.
    organisation TEXT NOT NULL,
    kind         TEXT NOT NULL,
    id           TEXT NOT NULL,
    -- It rises with each edit, so that an edit of an earlier state is noticed.
    revision     INTEGER NOT NULL,
    -- The keys of the config file's section, as JSON.
    body         TEXT NOT NULL,
    PRIMARY KEY (organisation, kind, id)
) STRICT;

INSERT INTO owned_settings SELECT '', kind, id, 1, body FROM console_settings;
DROP TABLE console_settings;
ALTER TABLE owned_settings RENAME TO console_settings;
