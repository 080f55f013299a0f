//! Keeps track of the stopped nodes whose messages the ledger may lack.
//!
//! A running node announces the head of its outbox, which shows what the ledger lacks. A stopped
//! node announces nothing. So a ledger that is new or restored counts as behind with every node,
//! until a message from that node has come.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::{Name, cause};

use super::gaps::gap_statements;
use super::offset::LedgerGap;
use super::offset_table::load_offsets;
use crate::db::{LedgerDb, Sql, row, sql};

/// How far the ledger has come. The ledger and the monitor's state each keep a copy. The copies
/// disagree when either database has been restored to an earlier time.
#[derive(Clone, Copy)]
pub struct LedgerProgress {
    /// How many groups of outbox messages have been recorded.
    pub recorded_groups: i64,
    /// The time in milliseconds of the last backup from which the monitor's state was restored, or
    /// 0 if there is none.
    pub restored_from: i64,
}

impl LedgerProgress {
    /// Compares the ledger's copy with the state's. Returns whether the ledger is new or restored,
    /// or the state has been restored since the ledger last saw it.
    pub fn shows_restore(self, in_state: Self) -> bool {
        self.recorded_groups < in_state.recorded_groups
            || self.restored_from != in_state.restored_from
    }
}

/// Reads the ledger's own copy of its progress.
pub(crate) async fn progress(db: &LedgerDb) -> Result<LedgerProgress> {
    Ok(LedgerProgress {
        recorded_groups: db.fact("recorded_groups").await?.unwrap_or(0),
        restored_from: db.fact("restored_from").await?.unwrap_or(0),
    })
}

/// Marks the ledger as behind with all these nodes, and stores `progress` as its own, in one
/// transaction.
pub(crate) async fn wait_again_for(
    db: &LedgerDb,
    nodes: &[Name],
    progress: LedgerProgress,
) -> Result<()> {
    let mut statements = insert_awaited(db, nodes);
    statements.push(
        sql!("UPDATE outbox_offsets SET is_behind = 1 WHERE node IN").append([Sql::list(nodes)]),
    );
    statements.extend(sql!("REPLACE INTO ledger_facts").values([
        row!["recorded_groups", progress.recorded_groups],
        row!["restored_from", progress.restored_from],
    ]));
    db.commit(statements).await
}

/// Stops waiting for nodes that are gone for good. What the ledger was still to get from them
/// becomes a gap.
pub(crate) async fn stop_waiting_for(
    db: &LedgerDb,
    nodes: &[Name],
    ledger_created_at: DateTime<Utc>,
) -> Result<()> {
    let offsets = load_offsets(db, nodes.iter().collect()).await?;
    for (node, offset) in offsets.iter().filter(|(_, offset)| offset.is_behind) {
        let gap = LedgerGap {
            from: offset.at,
            until: Utc::now(),
            dropped: None,
        };
        let cause = cause!(
            "node-gone",
            "The node was forgotten or removed while the ledger was waiting for it. What it did in this time may be missing."
        );
        let mut statements = gap_statements(db, node, &gap, &cause, ledger_created_at);
        statements.push(sql!(
            "UPDATE outbox_offsets SET is_behind = 0 WHERE node = ?",
            node
        ));
        db.commit(statements).await?;
    }
    Ok(())
}

/// Gives each node that has no offset one that lies before its first message and is marked as
/// behind.
pub(crate) fn insert_awaited(db: &LedgerDb, nodes: &[Name]) -> Vec<Sql> {
    db.insert_or_ignore("outbox_offsets").values(
        nodes
            .iter()
            .map(|node| row![node, "[]", DateTime::UNIX_EPOCH, 1i64]),
    )
}

/// Ends the wait for a node from which nothing was recorded, once it turns out to have no outbox.
pub(super) fn release_without_outbox(node: &Name) -> Sql {
    sql!(
        "UPDATE outbox_offsets SET is_behind = 0 WHERE node = ? AND marks = '[]'",
        node
    )
}

/// Adds one to the ledger's `recorded_groups`.
pub(super) fn count_group(db: &LedgerDb) -> Vec<Sql> {
    let mut statements = db
        .insert_or_ignore("ledger_facts")
        .values([row!["recorded_groups", 0i64]]);
    statements.push(sql!(
        "UPDATE ledger_facts SET value = value + 1 WHERE name = 'recorded_groups'"
    ));
    statements
}
