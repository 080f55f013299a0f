//! Reads, watches and writes users' folders safely.
//!
//! Two rules hold throughout. No path leaves its root, since no symlink below a root is followed.
//! And a file is flushed before it gets its name, so it is whole or absent after a crash. Calls
//! block unless they are `async`, so run them with `towpath_runtime::blocking`.
//!
//! - To read a folder, start with [`Tree`] and [`Walk`]. `content` hashes and copies files.
//! - To write into one, start with [`Staging`]. [`MountGuard`] checks first that its disk is
//!   there.
//! - To learn of finished files, start with [`FolderWatcher`]. It is built from `hints`, which has
//!   the system's events, and `settle`, which decides that a writer is done.

mod atomic_folder;
pub mod blobs;
mod content;
mod hints;
mod mount_guard;
mod settle;
mod staging;
mod state_lock;
mod temporary_names;
mod tree;
mod walk;
mod watch;

pub use atomic_folder::AtomicFolder;
pub use content::{
    FilePrefix, PrefixSamples, RunningHash, append_sparse, copy_contents, for_each_chunk, hash_file,
};
pub use hints::{Hint, HintSource};
pub use mount_guard::{
    FolderAccess, MountGuard, check_state_disk, is_disk_away, mount_points_below,
};
pub use settle::{Observation, PendingFile, SettleQueue, SettleRules, SettleVerdict};
pub use staging::{Staging, copy_atomically, set_attributes};
pub use state_lock::StateLock;
pub use temporary_names::{is_temporary, may_be_temporary};
pub use tree::{Tree, is_absent};
pub use walk::{Walk, WalkEntry};
pub use watch::{
    ExaminedFile, FolderWatcher, ScanReason, ScanSettings, WatchClient, WatchSettings,
    WatchedFolder,
};
