//! One process to a state folder.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use towpath_wire::cause;

/// Held until it is dropped or the process ends, however it ends.
pub struct StateLock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl StateLock {
    /// Makes the folder if need be, for its owner alone: it holds keys and the command socket.
    pub fn take(state_dir: &Path) -> io::Result<Self> {
        crate::check_state_disk(state_dir)?;
        if let Some(parent) = state_dir.parent() {
            std::fs::create_dir_all(parent)?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(state_dir)?;
        let path = state_dir.join("lock");
        let mut file = File::options().create(true).append(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => {
                // The number only improves the message below, and a full disk must not stop a start.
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
