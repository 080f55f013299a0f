//! Gives the folder watcher access to OUT, and tells which names in it are not letters.

use std::io;

use anyhow::{Context, Result};
use towpath_config::WatchMode;
use towpath_fs::{HintSource, Tree, WatchedFolder, is_temporary};
use towpath_runtime::blocking;
use towpath_wire::{RelPath, cause};

use crate::folders::guarded::GuardedFolder;
use crate::outgoing::intake::unsent_files::is_housekeeping;

#[derive(Clone)]
pub(super) struct WatchedOut {
    pub(super) folder: GuardedFolder,
    pub(super) watch_mode: WatchMode,
}

impl WatchedFolder for WatchedOut {
    async fn with_tree<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let out = self.folder.clone();
        let result = blocking(move || io::Result::Ok(work(&mut out.open()?))).await;
        result.with_context(|| {
            cause!(
                "cannot-read",
                "cannot read {path}",
                path = self.folder.path.display()
            )
        })
    }

    async fn open_hints(&self) -> Result<HintSource> {
        let out = self.folder.clone();
        let mode = self.watch_mode;
        blocking(move || {
            let tree = out.open().with_context(|| {
                cause!(
                    "cannot-open",
                    "cannot open {path}",
                    path = out.path.display()
                )
            })?;
            HintSource::start(&out.path, tree.remote_filesystem(), mode, true)
        })
        .await
    }

    fn enters(&self, folder: &RelPath) -> bool {
        !looks_temporary(folder)
    }
}

/// Whether a path's name suggests that it is not meant to be sent. A letter cannot be taken back,
/// so this skips more names than a share does.
pub(super) fn looks_temporary(path: &RelPath) -> bool {
    const SUFFIXES: [&[u8]; 4] = [b".tmp", b".temp", b".swp", b".bak"];
    let is_suspect = |name: &[u8]| {
        let name = name.to_ascii_lowercase();
        name.starts_with(b".")
            || is_housekeeping(&name)
            || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
    is_temporary(path) || path.names().any(is_suspect)
}
