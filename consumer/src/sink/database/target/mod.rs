//! The tables into which one feed saves one share. [`sink`] is all that a feed needs; start there.
//!
//! - Opening: [`open`] takes the [`settings`] and has [`prepare`] create or alter each table, so
//!   that it can [`evolve`] with its source. The result is the set of [`tables`], each of which is
//!   [`mapped`].
//! - Writing: [`decode`] turns messages into edits. [`apply`] commits a whole [`transaction`] of
//!   them together with the [`checkpoint`], which has the [`progress`] of each table. It reports
//!   [`counts`], and `status` shows [`notes`].
//! - Verifying: [`compare`] finds the [`suspects`], and [`repair`] makes edits of them.
//!   [`storage_watch`] notices a table that was emptied or restored.
//! - [`preflight`] is what `towpath check` does with a target.

mod apply;
mod checkpoint;
mod compare;
mod counts;
mod decode;
mod evolve;
mod mapped;
mod notes;
mod open;
mod preflight;
mod prepare;
mod progress;
mod repair;
mod settings;
mod sink;
mod storage_watch;
mod suspects;
mod tables;
mod transaction;

pub(crate) use self::compare::BucketComparison;
pub(crate) use self::mapped::MappedTable;
pub use self::preflight::{CheckedSubscription, check};
pub(crate) use self::progress::PendingComparison;
pub(crate) use self::repair::ConcurrentWrites;
pub(crate) use self::settings::TargetSettings;
pub(crate) use self::sink::DatabaseSink;
pub(crate) use self::suspects::ExtraRow;
pub(crate) use super::rollup::RollupReview;
