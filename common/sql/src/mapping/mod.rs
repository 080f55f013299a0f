//! How the rows of a source table become rows of a target table. Nothing here touches a database.
//!
//! The subscriber maps rows to write them. The producer maps them in the same way when it sums them
//! for a verification.
//!
//! - [`planner`] checks a table's mapping against both tables, and builds the plan.
//! - [`plan`] applies that plan to one row at a time.
//! - [`rule`] converts one value, as a column's `lookup`, `parse`, `scale` and the like say.
//! - [`filter`] decides which rows `only` takes.

pub mod filter;
pub mod plan;
pub mod planner;
pub mod rule;
