//! Ensures that only one process runs on a state folder.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use towpath_platform::private;
use towpath_wire::cause;

use crate::mount_guard::check_state_disk;

/// The lock on a state folder. It is held until it is dropped or the process ends, however it ends.
pub struct StateLock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl StateLock {
    /// Locks the folder, and makes it first if it is missing. Only its owner may enter it, since it
    /// holds keys and the command socket.
    pub fn take(state_dir: &Path) -> io::Result<Self> {
        check_state_disk(state_dir)?;
        if let Some(parent) = state_dir.parent() {
            std::fs::create_dir_all(parent)?;
        }
        private::create_folder(state_dir)?;
        let path = state_dir.join("lock");
        let mut file = File::options().create(true).append(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => {
                // The process id only improves the message below, and a full disk must not stop a
                // start.
                let _ = file
                    .set_len(0)
                    .and_then(|()| write!(file, "{}", std::process::id()));
                Ok(Self(file))
            }
            Err(TryLockError::WouldBlock) => Err(io::Error::other(cause!(
                "state-in-use",
                "another towpath (process {process}) is using it; stop that one, or give this node its own `state_dir`",
                process = std::fs::read_to_string(path)?
            ))),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
