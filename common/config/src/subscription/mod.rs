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

pub use folder::{DownloadVia, FolderDestinationConfig, GroupConfig, StartFrom};
pub use mapping::{ColumnCondition, ColumnMapping, TableMapping};
pub use mode::SubscriptionMode;
pub use offer::OfferConfig;
pub use rollup::{Aggregate, AggregateFunction, RollupConfig, RollupPeriod};
pub(crate) use subscribe::check_distinct_subscriptions;
pub use subscribe::{DestinationConfig, SubscriptionConfig};
pub use tables::TableDestinationConfig;
