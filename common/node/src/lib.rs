//! A node: one process with a name and a state folder, on which the roles run.
//!
//! This crate puts the other common crates together, and knows the roles only as [`Role`].
//!
//! Start with [`run`], which is the life of a node from its start to its stop. [`Node`] is what a role
//! is given to work with. [`commands`] serves `towpath status` and the other commands, [`join`]
//! enrols a node with a monitor, and [`backup`] copies its state.

mod arrivals;
pub mod backup;
mod broker;
pub mod commands;
mod join;
mod lifecycle;
mod maintenance;
mod node;
mod requests;
mod role;
mod roles;

pub use arrivals::{ArrivalLog, FileOrigin};
pub use broker::{check_external_broker, rabbit_options};
pub use join::join;
pub use lifecycle::run;
pub use node::{Node, PublishedColumns};
pub use role::Role;
