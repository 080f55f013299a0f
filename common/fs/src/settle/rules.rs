//! How long the files of a folder must be left alone to count as finished.

use std::time::Duration;

/// When the files of one folder count as finished. A file that is open for writing never does.
#[derive(Debug, Clone, Copy)]
pub struct SettleRules {
    /// How long a file must be unchanged, where nothing else shows that it is complete.
    pub settle: Duration,
    /// The same, where neither the system nor an event tells whether the file is open.
    pub blind_settle: Duration,
    /// Whether `settle` applies after a close too, since the writer may open the file again.
    pub after_close: bool,
    /// Whether `settle` applies after a rename too.
    pub after_rename: bool,
    /// The folder gives no events, so only scans find changes.
    pub is_polled: bool,
    /// Other machines write in the folder, and stamp files by their own clocks.
    pub is_remote: bool,
    /// Whether a file that is never left alone is published all the same: while it grows, and each
    /// time that it is replaced whole.
    pub follows_busy_files: bool,
}

impl SettleRules {
    pub const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
    /// An NFS client may hold back its writes for half a minute.
    pub const DEFAULT_BLIND_SETTLE: Duration = Duration::from_secs(45);

    /// The rules for a local folder in which a close or a rename finishes a file. A `settle` from
    /// the config replaces both default times.
    pub fn new(settle: Option<Duration>) -> Self {
        Self {
            settle: settle.unwrap_or(Self::DEFAULT_SETTLE),
            blind_settle: settle.unwrap_or(Self::DEFAULT_BLIND_SETTLE),
            after_close: false,
            after_rename: false,
            is_polled: false,
            is_remote: false,
            follows_busy_files: false,
        }
    }
}
