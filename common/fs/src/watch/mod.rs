//! Watches a folder, and yields its finished files.
//!
//! Start with [`FolderWatcher`], which has the contract. A role plugs in through `client`, which
//! has the two traits that it implements, and through `settings`. `scans` takes turns among the
//! scans and schedules them, and `examine` judges one path on disk.

mod client;
mod examine;
mod scans;
mod settings;
#[cfg(test)]
mod tests;
mod watcher;

pub use client::{ScanReason, WatchClient, WatchedFolder};
pub use examine::ExaminedFile;
pub use settings::{ScanSettings, WatchSettings};
pub use watcher::FolderWatcher;
