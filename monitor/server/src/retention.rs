//! Deletes the alerts, audit lines and ledger records that are older than the config allows.

use std::sync::Arc;

use anyhow::Result;
use chrono::Utc;
use towpath_alerts::delete_closed_alerts;
use towpath_ledger::RetentionPeriods;
use towpath_registry::RegistryService;
use towpath_runtime::Periodic;

use crate::services::MonitorServices;

pub(crate) const SCHEDULE: Periodic = Periodic::HOURLY;

/// Deletes what has expired by now: first from the monitor's state, and then from the ledger.
pub(crate) async fn delete_expired(services: Arc<MonitorServices>) -> Result<()> {
    let settings = services.alerts.settings();
    let periods = RetentionPeriods {
        records: settings.monitor_config.keep_for,
        totals: settings.monitor_config.keep_totals_for,
        samples: settings.monitor_config.keep_samples_for,
    };
    let now = Utc::now();
    let expired_state = [
        delete_closed_alerts(now - periods.records),
        RegistryService::delete_audit_lines(now - periods.totals),
    ];
    services.node.store.commit(expired_state).await?;
    let registry = services.registry.snapshot();
    services
        .ledger_writer
        .delete_expired(periods, registry.as_ref(), now)
        .await
}
