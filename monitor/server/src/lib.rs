//! The monitor as a role of a node. It starts the ledger, the registry, the alerts and the console,
//! which are crates of their own, and connects them to each other and to the bus.
//!
//! # Invariants
//!
//! - Data flows without the monitor. The monitor only listens, apart from the commands that an
//!   operator gives in the console.
//! - Alerts work without the ledger. Each of the two has its own queue and its own database.
//!
//! # Where to start reading
//!
//! | Module | Holds |
//! | --- | --- |
//! | `monitor` | [`Monitor`], which starts every part and its tasks; begin here |
//! | `services` | the parts, and the order in which they are opened |
//! | `queues` | the readers of the monitor's three queues |
//! | `awaited_nodes` | which nodes the ledger waits for after a restore |
//! | `retention` | the hourly deletion of old records |
//! | `admin_commands` | the commands that arrive on the monitor's local socket |

mod admin_commands;
mod awaited_nodes;
mod monitor;
mod queues;
mod retention;
mod services;

pub use monitor::Monitor;
