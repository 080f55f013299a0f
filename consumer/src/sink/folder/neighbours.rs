//! Finds the other feeds of this node that write in the same folder, and what they have saved.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use tokio::runtime::Handle;
use towpath_config::SubscriptionMode;
use towpath_platform::LocalPath;
use towpath_runtime::lock;
use towpath_wire::{Hash, RelPath, cause};

use crate::state::file_state::FileState;

/// All running feeds of the node that write in folders. An entry goes when its feed does.
#[derive(Default)]
pub(crate) struct FolderWriters(Mutex<Vec<Weak<FolderWriter>>>);

/// What one feed shows of itself to the others.
pub(crate) struct FolderWriter {
    /// `<source>.<share>@<node>`.
    pub(crate) name: String,
    /// Its folder with symlinks resolved, so that two spellings of one folder compare equal.
    pub(crate) real_folder: PathBuf,
    pub(crate) mode: SubscriptionMode,
    pub(crate) state: Arc<FileState>,
}

/// One feed's view of the others. Its methods block while they read the state.
pub(crate) struct FolderNeighbours {
    own: Arc<FolderWriter>,
    all: Arc<FolderWriters>,
}

impl FolderNeighbours {
    pub(crate) fn join(all: &Arc<FolderWriters>, own: FolderWriter) -> Self {
        let own = Arc::new(own);
        let mut writers = lock(&all.0);
        writers.retain(|writer| writer.strong_count() > 0);
        writers.push(Arc::downgrade(&own));
        Self {
            own,
            all: all.clone(),
        }
    }

    /// Whether a running feed with this name can write the file at `path`.
    pub(crate) fn includes(&self, name: &str, path: &RelPath) -> bool {
        self.at(path).iter().any(|(other, _)| other.name == name)
    }

    /// The name of another feed that has saved this content at `path`.
    pub(crate) fn writer_of(&self, path: &RelPath, hash: &Hash) -> io::Result<Option<String>> {
        let writer = self.find_with_content(path, hash, false)?;
        Ok(writer.map(|writer| writer.name.clone()))
    }

    /// Whether another feed has saved this content at `path` and still wants it. A collector always
    /// does, and a mirror does while its producer has the content.
    pub(crate) fn still_want(&self, path: &RelPath, hash: &Hash) -> io::Result<bool> {
        Ok(self.find_with_content(path, hash, true)?.is_some())
    }

    /// Fails with `WouldBlock` while another feed's `on_saved` has yet to finish with the file at
    /// `path`. If this feed replaced that file now, the program might take away the wrong one.
    pub(crate) fn require_no_hook_calls(&self, path: &RelPath) -> io::Result<()> {
        for (other, path) in self.at(path) {
            let calls = other.state.hook_calls.with_keys([path.to_key()]);
            let calls = Handle::current()
                .block_on(calls)
                .map_err(io::Error::other)?;
            if calls.iter().any(|call| !call.parked) {
                let why = cause!(
                    "waits-for-other-on-saved",
                    "it waits until on_saved of another subscription has taken its own file of that name"
                );
                return Err(io::Error::new(ErrorKind::WouldBlock, why));
            }
        }
        Ok(())
    }

    fn find_with_content(
        &self,
        path: &RelPath,
        hash: &Hash,
        must_want_it: bool,
    ) -> io::Result<Option<Arc<FolderWriter>>> {
        for (other, path) in self.at(path) {
            let records = Handle::current()
                .block_on(other.state.records.get([&path]))
                .map_err(io::Error::other)?;
            let Some(record) = records.get(&path) else {
                continue;
            };
            let has_it = record
                .saved
                .is_some_and(|saved| saved.version.hash == *hash && !saved.expired);
            let wants_it = other.mode == SubscriptionMode::Collect || record.listed == Some(*hash);
            if has_it && (wants_it || !must_want_it) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// The other feeds that can write the file at `path`, each with its own path for that file.
    fn at(&self, path: &RelPath) -> Vec<(Arc<FolderWriter>, RelPath)> {
        let file = self.own.real_folder.join(path.as_path());
        let with_its_path = |other: Arc<FolderWriter>| {
            let path = file.strip_prefix(&other.real_folder).ok()?;
            let path = RelPath::new(path.as_os_str().as_encoded_bytes()).ok()?;
            Some((other, path))
        };
        lock(&self.all.0)
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|other| other.name != self.own.name)
            .filter_map(with_its_path)
            .collect()
    }
}
