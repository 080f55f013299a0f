-- The code and the parameters of `cause`, as JSON.
ALTER TABLE outages ADD COLUMN cause_coded TEXT;
