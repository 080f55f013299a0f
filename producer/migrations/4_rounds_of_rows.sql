-- The next batch belongs to the same round. Batches beyond the end of their share are of a round that has not ended.
ALTER TABLE row_batches ADD COLUMN is_partial INTEGER NOT NULL DEFAULT 0;
