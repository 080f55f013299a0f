//! Filesystem events, as hints about which paths to examine.
//!
//! A hint is never believed by itself: only an examination of the disk changes anything, and scans
//! find what events miss. [`HintSource`] chooses between events and polling, `events` translates
//! the system's events, and `instances` shares the system's watchers among folders.

mod events;
mod instances;
mod source;

pub use events::Hint;
pub use source::HintSource;
