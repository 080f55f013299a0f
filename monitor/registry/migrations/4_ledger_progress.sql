-- How many groups of outbox messages the ledger has recorded. The ledger counts them too, so one that has fewer is new or restored.
CREATE TABLE ledger_progress (
    recorded_groups INTEGER NOT NULL
) STRICT;

INSERT INTO ledger_progress VALUES (0);
