-- The code and the parameters of `reason`, as JSON.
ALTER TABLE mail_copies ADD COLUMN reason_coded TEXT;
