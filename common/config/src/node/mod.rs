//! The settings of the node as a whole: its top-level keys, and the sections that it has only once.

pub(crate) mod broker;
pub(crate) mod health;
pub(crate) mod listener;
pub(crate) mod log;
pub(crate) mod priority;
