//! x

use chrono::{DateTime, Utc};
use towpath_wire::{Cause, Name, cause, outbox::KEPT_FOR};

use super::offset::LedgerGap;
use crate::ledger::{
    columns::row_id,
    db::{LedgerDb, Sql},
    exceptions::{self, ExceptionOrigin},
};

pub(super) fn gap_cause(gap: &LedgerGap) -> Cause {
    match gap.dropped {
        Some(_) => cause!(
            "outbox-dropped",
            "The node dropped these messages from its outbox before the monitor had them."
        ),
        None => cause!(
            "state-lost",
            "The node's state was lost or restored. What it did in this time may be missing."
        ),
    }
}

pub(super) fn gap_statements(
    db: &LedgerDb,
    node: &Name,
    gap: &LedgerGap,
    cause: &Cause,
    ledger_created_at: DateTime<Utc>,
) -> Vec<Sql> {
    let at = match gap.dropped {
        _ if gap.from != DateTime::UNIX_EPOCH => gap.from,
        // A new ledger is not owed the messages that a node had dropped in the usual way before it was made.
        Some(_) if gap.until <= ledger_created_at => return Vec::new(),
        Some(_) => ledger_created_at,
        // A new ledger has the past that the other nodes have kept, and a lost state leaves a hole in that.
        None => gap.until.min(ledger_created_at - KEPT_FOR),
    };
    let subject = gap
        .dropped
        .map(|count| count.to_string())
        .unwrap_or_default();
    let origin = ExceptionOrigin {
        kind: "gap",
        node: node.as_str(),
        share: "",
        subscription: "",
        item: None,
        at,
    };
    // A restored node tells of its gap, and the ledger may find the same one.
    let id = row_id(&[&"gap", node, &gap.until]);
    exceptions::insert(db, &id, &origin, &subject, cause, "lost", Some(gap.until))
}
