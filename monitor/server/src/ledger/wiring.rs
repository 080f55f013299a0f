//! Connects the ledger to the rest of the monitor: its registry, its alerts and its own state.
//!
//! This is the only file of the ledger that names those, and no other file of the ledger uses it.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use towpath_runtime::every;
use towpath_wire::{Name, ShareId};

use super::intake::awaited::LedgerProgress;
use super::registry::RegistryFacts;
use super::retention::RetentionPeriods;
use crate::access_scope::AccessScope;
use crate::directory::{Registry, RegistryService};
use crate::{Monitor, alerts};

const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);

impl Monitor {
    /// Deletes expired alerts, audit lines and ledger records, every hour until it fails.
    pub(crate) async fn run_retention(self) -> Result<()> {
        let mut ticks = every(RETENTION_INTERVAL, DateTime::UNIX_EPOCH);
        while ticks.next().await.is_some() {
            let setup = self.settings();
            let periods = RetentionPeriods {
                records: setup.monitor_config.keep_for,
                totals: setup.monitor_config.keep_totals_for,
                samples: setup.monitor_config.keep_samples_for,
            };
            let now = Utc::now();
            let expired_state = [
                alerts::delete_closed_alerts(now - periods.records),
                RegistryService::delete_audit_lines(now - periods.totals),
            ];
            self.node.store.commit(expired_state).await?;
            let register = self.directory.registry();
            self.ledger
                .delete_expired(periods, register.as_ref(), now)
                .await?;
        }
        Ok(())
    }

    /// Updates the set of stopped nodes whose messages the ledger may lack. Call it before the
    /// ledger's queue is read, and after each group of its messages.
    pub(crate) async fn update_awaited_nodes(&self) -> Result<()> {
        let in_state = self.ledger_progress_in_state().await?;
        let in_ledger = self.ledger.progress().await?;
        let register = self.directory.registry();
        if in_ledger.shows_restore(in_state) {
            let nodes = self.nodes_with_outbox().await;
            self.ledger.wait_again_for(&nodes, in_state).await?;
        } else if in_ledger.recorded_groups > in_state.recorded_groups {
            let save = sqlx::query("UPDATE ledger_progress SET recorded_groups = ?")
                .bind(in_ledger.recorded_groups);
            self.node.store.commit([save]).await?;
        }
        self.ledger
            .wait_for_unknown(&register.recovered_members())
            .await?;
        self.ledger
            .stop_waiting_for(&register.removed_members())
            .await
    }

    /// Returns the copy of the ledger's progress that the monitor keeps in its own state.
    async fn ledger_progress_in_state(&self) -> Result<LedgerProgress> {
        let recorded_groups = sqlx::query_scalar("SELECT recorded_groups FROM ledger_progress");
        Ok(LedgerProgress {
            recorded_groups: recorded_groups.fetch_one(self.node.store.reader()).await?,
            restored_from: self.node.outbox.last_restored_from().unwrap_or(0),
        })
    }

    async fn nodes_with_outbox(&self) -> Vec<Name> {
        let board = self.alerts_view(&AccessScope::Network).await;
        board
            .nodes()
            .filter(|(_, node)| node.health.has_outbox)
            .map(|(name, _)| name.clone())
            .collect()
    }
}

// Each method calls the inherent method of the same name, which Rust prefers to the trait's.
impl RegistryFacts for Registry {
    fn handovers(&self) -> Vec<(&Name, DateTime<Utc>)> {
        Registry::handovers(self).collect()
    }

    fn last_handover(&self, node: &str, before: DateTime<Utc>) -> Option<DateTime<Utc>> {
        Registry::last_handover(self, node, before)
    }

    fn organisation_at(&self, node: &Name, at: DateTime<Utc>) -> &str {
        Registry::organisation_at(self, node, at)
    }

    fn receives(&self, node: &Name, share: &ShareId) -> bool {
        Registry::receives(self, node, share)
    }

    fn was_ever_approved(&self, share: &ShareId, node: &Name) -> bool {
        Registry::was_ever_approved(self, share, node)
    }

    fn was_open_since(&self, share: &ShareId, at: DateTime<Utc>) -> bool {
        Registry::was_open_since(self, share, at)
    }
}
