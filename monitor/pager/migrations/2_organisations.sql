-- The organisation whose contact was paged. Null for the network's own recipients.
ALTER TABLE page_attempts ADD COLUMN organisation TEXT;

CREATE INDEX page_attempts_by_organisation ON page_attempts (organisation, id) WHERE organisation IS NOT NULL;
