-- The code and the parameters of `error`, as JSON.
ALTER TABLE page_attempts ADD COLUMN error_coded TEXT;
ALTER TABLE unreached ADD COLUMN error_coded TEXT;
