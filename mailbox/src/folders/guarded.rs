//! Opens OUT, IN, BAK or ERR, but only while the folder's disk is mounted.
//!
//! Without this check, a mailbox would write into the empty mount point of a missing disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use towpath_fs::{MountGuard, Tree};

/// One of a mailbox's folders, with the guards that know which disk it belongs on.
#[derive(Clone)]
pub(crate) struct GuardedFolder {
    pub(crate) path: PathBuf,
    /// Guards the mailbox's own folder, and the disks that are mounted below it.
    mailbox_guard: Arc<MountGuard>,
    /// Guards the target, if this folder is a symbolic link to another place.
    link_guard: Arc<MountGuard>,
}

impl GuardedFolder {
    /// Describes the named folders of the mailbox at `path`, without touching the disk.
    pub(crate) fn in_mailbox<const N: usize>(
        state_dir: &Path,
        path: &Path,
        names: [&str; N],
    ) -> [Self; N] {
        let mailbox_guard = Arc::new(MountGuard::new(state_dir, path));
        names.map(|name| {
            let path = path.join(name);
            Self {
                mailbox_guard: mailbox_guard.clone(),
                link_guard: Arc::new(MountGuard::new(state_dir, &path)),
                path,
            }
        })
    }

    /// Opens the folder, and creates it if it is missing. The disk cannot be unmounted while the
    /// result is held. This call blocks.
    pub(crate) fn open(&self) -> io::Result<Tree> {
        let _mounted = self.mailbox_guard.open()?;
        if self.path.is_symlink() {
            self.link_guard.open()
        } else {
            Tree::create(&self.path)
        }
    }
}
