//! `[[subscribe]]` and `[[offer]]`: what a node receives, and where it saves that.
//!
//! `subscribe` reads the keys that all subscriptions have. The rest depend on the destination,
//! which is a `folder` or a database's `tables`. `mapping` and `rollup` say how rows are saved
//! there.

mod folder;
mod mapping;
mod mode;
mod offer;
mod rollup;
mod subscribe;
mod tables;

pub use folder::{Group, IntoFolder, Start, Via};
pub use mapping::{ColumnMapping, Condition, TableMapping};
pub use mode::Mode;
pub use offer::Offer;
pub use rollup::{Aggregate, Function, Period, Rollup};
pub(crate) use subscribe::check_distinct_subscriptions;
pub use subscribe::{Destination, Subscription};
pub use tables::IntoTables;
