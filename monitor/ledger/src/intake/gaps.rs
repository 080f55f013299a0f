//! Records a gap: a period of which the ledger lacks some of a node's messages for good.

use chrono::{DateTime, Utc};
use towpath_wire::outbox::OUTBOX_RETENTION;
use towpath_wire::{Cause, Name, cause};

use super::offset::LedgerGap;
use crate::columns::row_id;
use crate::db::{LedgerDb, Sql};
use crate::exceptions::{self, ExceptionOrigin};

/// Returns the explanation of a gap that the node's messages have shown.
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

/// Stores a gap as an exception that has ended. Returns nothing for a gap that lies before what the
/// ledger could have had.
pub(super) fn gap_statements(
    db: &LedgerDb,
    node: &Name,
    gap: &LedgerGap,
    cause: &Cause,
    ledger_created_at: DateTime<Utc>,
) -> Vec<Sql> {
    let has_start = gap.from != DateTime::UNIX_EPOCH;
    let at = match gap.dropped {
        _ if has_start => gap.from,
        // A new ledger has no claim to the messages that a node had dropped, in the usual way,
        // before the ledger was made.
        Some(_) if gap.until <= ledger_created_at => return Vec::new(),
        Some(_) => ledger_created_at,
        // A new ledger gets the past that the other nodes still keep, and a lost state leaves a
        // hole in all of that time.
        None => gap.until.min(ledger_created_at - OUTBOX_RETENTION),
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
    // A restored node reports its gap, and the ledger may find the same gap by itself. Both get
    // this id.
    let id = row_id(&[&"gap", node, &gap.until]);
    exceptions::insert(db, &id, &origin, &subject, cause, "lost", Some(gap.until))
}
