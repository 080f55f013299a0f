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

pub use chunks::cut;
pub use guard::{Access, Guard, Reading, check_state_disk, is_disk_away, mount_points_below};
pub use hash::hash_file;
pub use lock::StateLock;
pub use new_folder::NewFolder;
pub use prefix::{Prefix, RunningHash, Samples};
pub use provenance::{may_be_written_by, note_writer, noted_writer};
pub use settle::{Pending, Settler, Settling, Sighting, Verdict};
pub use sparse::{append_sparse, copy};
pub use staging::{Staging, free_bytes, set_attributes, write_behind};
pub use stat::{Kind, Stamp, Stat};
pub use temporary::{is_temporary, may_be_temporary};
pub use tree::{Tree, is_absent};
pub use versions::{Kept, Reason, Versions};
pub use walk::{Found, Walk};
pub use watch::{Hint, Watcher};
pub use writers::{Openness, is_only_reader};
