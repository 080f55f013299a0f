//! The life of a subscription, above the level of its feeds.
//!
//! [`desired`] works out which subscriptions should run. A [`subscriber`] runs one: it reads its
//! [`queue`] and starts its [`feeds`]. [`retire`] cleans up after those that have left the config.
//! [`commands`] and [`parked`] serve the operator's commands.

pub(crate) mod commands;
pub(crate) mod desired;
mod feeds;
mod inherit;
pub(crate) mod parked;
mod queue;
pub(crate) mod retire;
pub(crate) mod subscriber;
