//! The monitor: it keeps the ledger, evaluates alerts, has people paged, signs the directory of
//! nodes, and serves the console.
//!
//! # Invariants
//!
//! - Data flows without the monitor. The monitor only listens, apart from the commands that an
//!   operator gives in the console.
//! - Alerts work without the ledger. Each of the two has its own queue and its own database.
//! - The ledger records, and never infers. What is missing is shown as a gap.
//! - The console reads and changes nothing without a scope. It reaches the ledger, the alerts and
//!   the settings only through views that take an `AccessScope`, and the directory and the accounts
//!   only as an `Actor`.
//!
//! # Where to start reading
//!
//! | Module | Holds |
//! | --- | --- |
//! | `monitor` | [`Monitor`], which starts every part and its tasks; begin here |
//! | `services` | the parts, as the console and the tasks reach them |
//! | `queues` | the readers of the monitor's three queues |
//! | `alerts` | rules, alerts, silences, paging, and the settings for them |
//! | `directory` | which nodes have joined, what they share, and who may have it |
//! | `accounts` | the users, sessions and tokens of the console |
//! | `ledger` | the record of every transfer, letter and failure |
//! | `console`, `export` | the web pages, the HTTP API, and downloads |
//! | `orders` | the commands that the console sends to other nodes |
//! | `admin_commands` | the commands that arrive on the monitor's local socket |

mod access_scope;
mod accounts;
mod admin_commands;
mod alerts;
mod cause_fields;
mod console;
mod directory;
mod edit_checks;
mod export;
mod ledger;
mod migrations;
mod monitor;
mod orders;
mod queues;
mod services;
mod stored_text;

pub use accounts::first_password;
use alerts::settings;
pub use alerts::{SettingsProblem, check_alert_settings};
pub use directory::{DirectoryChange, DirectoryChangeRequest, DirectoryCommand, DirectoryListing};
pub use export::{ExportFormat, LogExport};
pub use ledger::check_ledger;
pub use monitor::Monitor;
