//! The way into OUT, IN, BAK or ERR. It is closed while the folder's disk is not mounted.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use towpath_disk::{Guard, Tree};

#[derive(Clone)]
pub(crate) struct GuardedFolder {
    pub(crate) path: PathBuf,
    /// The guard of the mailbox's own folder. It covers the disks that are mounted below that.
    mailbox: Arc<Guard>,
    /// For a folder that is a link to another place.
    linked: Arc<Guard>,
}

impl GuardedFolder {
    /// These folders of the mailbox at `path`. It touches no disk.
    pub(crate) fn all<const N: usize>(
        state_dir: &Path,
        path: &Path,
        names: [&str; N],
    ) -> [Self; N] {
        let mailbox = Arc::new(Guard::new(state_dir, path));
        names.map(|name| {
            let path = path.join(name);
            Self {
                mailbox: mailbox.clone(),
                linked: Arc::new(Guard::new(state_dir, &path)),
                path,
            }
        })
    }

    /// Makes the folder if need be. It blocks. The disk cannot be unmounted while the result is held.
    pub(crate) fn open(&self) -> io::Result<Tree> {
        let _held = self.mailbox.open()?;
        if self.path.is_symlink() {
            self.linked.open()
        } else {
            Tree::create(&self.path)
        }
    }
}
