//! Keeps track of the stopped nodes whose messages the ledger may lack.
//!
//! A running node's head shows what the ledger lacks of its outbox. A stopped node sends none, so a ledger that is new or
//! restored counts as behind with every node until it has heard from it.

use anyhow::Result;
use chrono::Utc;
use towpath_wire::{Name, cause};

use super::{gap_statements, load_offsets, offset::LedgerGap};
use crate::{
    Monitor,
    access_scope::AccessScope,
    ledger::{
        Ledger, Time,
        db::{LedgerDb, Sql, row, sql},
    },
};

/// How far the ledger has come. The ledger and the monitor's state each keep a copy, and the copies disagree when either
/// has been put back to an earlier time.
#[derive(Clone, Copy)]
struct LedgerProgress {
    /// How many groups of outbox messages have been recorded.
    recorded_groups: i64,
    /// When the last backup that the state was restored from was made, in milliseconds. It is 0 without one.
    restored_from: i64,
}

impl Monitor {
    /// Must be called before the ledger's queue is read, and after each group of its messages.
    pub(crate) async fn update_awaited_nodes(&self) -> Result<()> {
        let (in_state, in_ledger) = (self.progress().await?, self.ledger.progress().await?);
        let register = self.directory.register();
        if in_ledger.recorded_groups < in_state.recorded_groups
            || in_ledger.restored_from != in_state.restored_from
        {
            let board = self.board_view(&AccessScope::Network).await;
            let with_outbox = board.nodes().filter(|(_, known)| known.health.has_outbox);
            let with_outbox = Vec::from_iter(with_outbox.map(|(name, _)| name.clone()));
            drop(board);
            self.ledger.wait_again_for(&with_outbox, in_state).await?;
        } else if in_ledger.recorded_groups > in_state.recorded_groups {
            let save = sqlx::query("UPDATE ledger_progress SET recorded_groups = ?");
            self.node
                .store
                .commit([save.bind(in_ledger.recorded_groups)])
                .await?;
        }
        self.ledger
            .wait_for_unknown(&register.recovered_members())
            .await?;
        self.ledger
            .stop_waiting_for(&register.removed_members())
            .await
    }

    async fn progress(&self) -> Result<LedgerProgress> {
        let recorded_groups = sqlx::query_scalar("SELECT recorded_groups FROM ledger_progress");
        Ok(LedgerProgress {
            recorded_groups: recorded_groups.fetch_one(self.node.store.reader()).await?,
            restored_from: self.node.outbox.last_restored_from().unwrap_or(0),
        })
    }
}

impl Ledger {
    async fn progress(&self) -> Result<LedgerProgress> {
        let db = self.db().await?;
        Ok(LedgerProgress {
            recorded_groups: db.fact("recorded_groups").await?.unwrap_or(0),
            restored_from: db.fact("restored_from").await?.unwrap_or(0),
        })
    }

    /// Notes that the ledger is behind with all these nodes, and takes on the state's progress, so that this is done once.
    async fn wait_again_for(&self, nodes: &[Name], progress: LedgerProgress) -> Result<()> {
        let db = self.db().await?;
        let mut statements = insert_awaited(db, nodes);
        statements.push(
            sql!("UPDATE outbox_offsets SET is_behind = 1 WHERE node IN")
                .append([Sql::list(nodes)]),
        );
        statements.extend(sql!("REPLACE INTO ledger_facts").values([
            row!["recorded_groups", progress.recorded_groups],
            row!["restored_from", progress.restored_from],
        ]));
        db.commit(statements).await
    }

    async fn wait_for_unknown(&self, nodes: &[Name]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let db = self.db().await?;
        db.commit(insert_awaited(db, nodes)).await
    }

    /// For nodes that are gone for good: what the ledger was still to get from them becomes a gap.
    pub(crate) async fn stop_waiting_for(&self, nodes: &[Name]) -> Result<()> {
        let db = self.db().await?;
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
            let mut statements = gap_statements(db, node, &gap, &cause, self.begun().await?);
            statements.push(sql!(
                "UPDATE outbox_offsets SET is_behind = 0 WHERE node = ?",
                node
            ));
            db.commit(statements).await?;
        }
        Ok(())
    }
}

/// Gives each node that has no offset one that is behind, from before its first message.
fn insert_awaited(db: &LedgerDb, nodes: &[Name]) -> Vec<Sql> {
    db.insert_or_ignore("outbox_offsets").values(
        nodes
            .iter()
            .map(|node| row![node, "[]", Time::UNIX_EPOCH, 1i64]),
    )
}

/// Ends the wait for an unheard node that turns out to have no outbox.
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
