//! Alerts: turns the nodes' health into alerts, and alerts into pages.
//!
//! # From a health report to a page
//!
//! 1. `readings` takes the value of each metric from a node's health report. `nodes`,
//!    `broker_outage` and `expected_data` measure what no report can contain: a silent node, a
//!    broker that is down, and data that did not arrive.
//! 2. `rules` compares a reading with its thresholds, and gives it a level.
//! 3. `alert_set` opens, updates and closes the `alert` for that reading. `state` runs these steps.
//! 4. `recipients` and `escalation` say who should be paged about an open alert.
//! 5. `paging` finds what each recipient has not been sent yet, unless a `silence` or `inhibition`
//!    applies. `grouping` puts similar alerts on one page.
//! 6. `storage` commits the alerts together with their pages.
//!
//! Steps 1 to 5 take the current time as an argument, so their tests never sleep. `service` owns
//! the state, reads the clock and runs the loops; start there. The console reaches the state only
//! through `view`, which applies an access scope.
//!
//! # Invariants
//!
//! - An alert counts as paged in the transaction that makes its page a job. So a restart neither
//!   repeats nor loses a page.
//! - The monitor sends a *barrier* through its own queues. When the barrier comes back, the monitor
//!   has read everything that was queued before it. Silent nodes and missing data are evaluated as
//!   of the last barrier, so the monitor's own backlog is never taken for a fault.
//! - A node's silence is timed by the monitor's clock, and a rule's `for` by the node's own clock.

mod alert;
mod alert_set;
pub mod audit_detail;
mod broker_outage;
mod escalation;
mod expected_data;
mod external_heartbeat;
mod grouping;
mod history;
mod inhibition;
mod key;
mod nodes;
mod paging;
pub mod readings;
mod recipients;
mod rules;
mod service;
pub mod settings;
mod settings_checks;
mod settings_editor;
mod silence;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod view;
pub mod wording;

pub use alert::{Alert, AlertHistoryEvent};
pub use expected_data::ExpectedDataChecker;
pub use external_heartbeat::send_external_heartbeats;
pub use history::{AlertSearch, delete_closed_alerts, find_alert, search_alerts};
pub use nodes::NodePresence;
pub use service::AlertService;
pub use settings_checks::{SettingsProblem, check_alert_settings};
pub use settings_editor::SettingsEditor;
pub use silence::Silence;
pub use view::AlertsView;
