//! The migrations of the monitor's tables in `state.db`. They are one series under one version
//! table, so they include the tables of the alerts. The ledger's database has its own.

/// The migrations, in the order in which they run. A released migration never changes.
pub const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_monitor.sql"),
    include_str!("../migrations/2_settings.sql"),
    include_str!("../migrations/3_organisations.sql"),
    include_str!("../migrations/4_ledger_progress.sql"),
];
