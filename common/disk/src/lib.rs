//! Everything that touches a user's folder.
//!
//! All calls here block. None follows a symlink below a [`Tree`]'s root.

mod chunks;
mod guard;
mod hash;
mod lock;
mod new_folder;
mod prefix;
mod provenance;
mod settle;
mod sparse;
mod staging;
mod stat;
mod temporary;
mod tray;
mod tree;
mod versions;
mod walk;
mod watch;
mod writers;

pub use chunks::for_each_chunk;
pub use guard::{
    FolderAccess, Freshness, MountGuard, check_state_disk, is_disk_away, mount_points_below,
};
pub use hash::hash_file;
pub use lock::StateLock;
pub use new_folder::AtomicFolder;
pub use prefix::{FilePrefix, PrefixSamples, RunningHash};
pub use provenance::{may_be_written_by, tag_writer, tagged_writer};
pub use settle::{Observation, PendingFile, SettleQueue, SettleRules, SettleVerdict};
pub use sparse::{append_sparse, copy_contents};
pub use staging::{Staging, free_bytes, set_attributes, start_writeback};
pub use stat::{FileKind, FileStamp, FileStat};
pub use temporary::{is_temporary, may_be_temporary};
pub use tree::{Tree, is_absent};
pub use versions::{KeepReason, KeptVersion, KeptVersions};
pub use walk::{Walk, WalkEntry};
pub use watch::{EventWatcher, Hint};
pub use writers::{OpenState, is_only_reader};
