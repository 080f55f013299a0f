-- Set when a subscription has left its config: until this time, `hold` keeps versions for its return.
ALTER TABLE subscribers ADD COLUMN awaited_until INTEGER;
