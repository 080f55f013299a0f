//! Tells the ledger which nodes it must wait for, because it may lack their messages.
//!
//! The ledger and the monitor's state each keep a copy of the ledger's progress. If the copies
//! disagree, one of the two databases has been restored.

use anyhow::Result;
use towpath_access::AccessScope;
use towpath_alerts::AlertService;
use towpath_ledger::LedgerProgress;
use towpath_node::Node;
use towpath_wire::Name;

use crate::services::MonitorServices;

/// Updates the set of stopped nodes whose messages the ledger may lack. Call it before the ledger's
/// queue is read, and after each group of its messages.
pub(crate) async fn update(services: &MonitorServices) -> Result<()> {
    let writer = &services.ledger_writer;
    let in_state = progress_in_state(&services.node).await?;
    let in_ledger = writer.progress().await?;
    let registry = services.registry.snapshot();
    if in_ledger.shows_restore(in_state) {
        let nodes = nodes_with_outbox(&services.alerts).await;
        writer.wait_again_for(&nodes, in_state).await?;
    } else if in_ledger.recorded_groups > in_state.recorded_groups {
        let save = sqlx::query("UPDATE ledger_progress SET recorded_groups = ?")
            .bind(in_ledger.recorded_groups);
        services.node.store.commit([save]).await?;
    }
    writer
        .wait_for_unknown(&registry.recovered_members())
        .await?;
    writer
        .ledger()
        .stop_waiting_for(&registry.removed_members())
        .await
}

/// Returns the copy of the ledger's progress that the monitor keeps in its own state.
async fn progress_in_state(node: &Node) -> Result<LedgerProgress> {
    let recorded_groups = sqlx::query_scalar("SELECT recorded_groups FROM ledger_progress");
    Ok(LedgerProgress {
        recorded_groups: recorded_groups.fetch_one(node.store.reader()).await?,
        restored_from: node.outbox.last_restored_from().unwrap_or(0),
    })
}

async fn nodes_with_outbox(alerts: &AlertService) -> Vec<Name> {
    let view = alerts.view(&AccessScope::Network).await;
    view.nodes()
        .filter(|(_, node)| node.health.has_outbox)
        .map(|(name, _)| name.clone())
        .collect()
}
