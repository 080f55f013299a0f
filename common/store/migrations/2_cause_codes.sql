-- The code and the parameters of `reason`, as JSON. They mean nothing while `reason` is null.
ALTER TABLE jobs ADD COLUMN reason_coded TEXT;
