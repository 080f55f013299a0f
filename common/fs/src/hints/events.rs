//! Translates the system's events for one folder into [`Hint`]s.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode};
use notify::{Config, ErrorKind, Event, EventKind, RecursiveMode, Watcher as _};
use tokio::sync::mpsc;
use towpath_platform::{paths, process};
use towpath_wire::{Cause, RelPath, cause};

use super::instances::RootWatch;

/// What seems to have happened at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// A file was made, by opening it or by a link.
    Created,
    /// The file was written to, and is still open.
    Writing,
    /// The file was closed after writing.
    Closed,
    /// A file was renamed to this path.
    Renamed,
    /// The file was deleted, or renamed away.
    Gone,
    /// Anything else, and whatever a scan finds.
    Touched,
}

pub(super) struct EventWatcher {
    watch: RootWatch,
    /// Some event was dropped since [`Self::has_lost_hints`] was last called.
    lost: Arc<AtomicBool>,
    /// The system has refused to watch some folder, since it allows no more watches.
    full: Arc<AtomicBool>,
}

fn too_many_folders() -> Cause {
    cause!(
        "too-many-watches",
        "the system allows no more watches; raise fs.inotify.max_user_watches"
    )
}

impl EventWatcher {
    /// Starts watching. Hints that do not fit into `hints` are dropped, and
    /// [`Self::has_lost_hints`] says so.
    pub(super) fn start(
        root: &Path,
        recursive: bool,
        hints: mpsc::Sender<(RelPath, Hint)>,
    ) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let lost = Arc::<AtomicBool>::default();
        let full = Arc::<AtomicBool>::default();
        let handler = {
            let root = root.clone();
            let lost = lost.clone();
            let full = full.clone();
            move |event: &notify::Result<Event>| {
                let passed = match event {
                    Ok(event) if event.need_rescan() || is_root_moved(event, &root) => false,
                    Ok(event) => {
                        translate(&root, event).is_none_or(|hint| hints.try_send(hint).is_ok())
                    }
                    Err(error) => {
                        full.fetch_or(
                            matches!(error.kind, ErrorKind::MaxFilesWatch),
                            Ordering::Relaxed,
                        );
                        // An error with a path is about a folder that is gone or unreadable. The
                        // scan of that folder reports it, so no hint is lost.
                        !error.paths.is_empty()
                    }
                };
                lost.fetch_or(!passed, Ordering::Relaxed);
            }
        };
        let mode = if recursive {
            RecursiveMode::Recursive
        } else {
            RecursiveMode::NonRecursive
        };
        let watch = RootWatch::start(root, mode, Box::new(handler)).map_err(with_advice)?;
        Ok(Self { watch, lost, full })
    }

    /// Blocks until the events that have happened so far have been passed on.
    pub(super) fn catch_up(&mut self) {
        // Neither call changes anything. The watcher's thread reads the kernel's events before it
        // answers the first, and passes them on before it answers the second.
        let mut backend = self.watch.backend();
        let _ = backend.update_paths(Vec::new());
        let _ = backend.configure(Config::default());
    }

    /// Whether hints were lost since the last call.
    pub(super) fn has_lost_hints(&self) -> bool {
        self.lost.swap(false, Ordering::Relaxed)
    }

    /// Why some folders are not watched, if so.
    pub(super) fn shortfall(&self) -> Option<Cause> {
        self.full.load(Ordering::Relaxed).then(too_many_folders)
    }
}

fn with_advice(error: notify::Error) -> io::Error {
    match error.kind {
        ErrorKind::MaxFilesWatch => io::Error::other(too_many_folders()),
        ErrorKind::Io(cause) if process::is_out_of_handles(&cause) => io::Error::other(cause!(
            "too-many-watchers",
            "the system allows no more watchers; raise fs.inotify.max_user_instances"
        )),
        _ => io::Error::other(error),
    }
}

/// Whether the root itself was moved or deleted. Its watches go with it, even if it is back at
/// once.
fn is_root_moved(event: &Event, root: &Path) -> bool {
    matches!(
        event.kind,
        EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))
    ) && event.paths.iter().any(|path| path == root)
}

fn translate(root: &Path, event: &Event) -> Option<(RelPath, Hint)> {
    let hint = match event.kind {
        EventKind::Create(CreateKind::File) => Hint::Created,
        EventKind::Modify(ModifyKind::Data(_)) => Hint::Writing,
        EventKind::Access(AccessKind::Close(AccessMode::Write)) => Hint::Closed,
        EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Hint::Renamed,
        EventKind::Modify(ModifyKind::Name(RenameMode::From)) | EventKind::Remove(_) => Hint::Gone,
        // Each half of a rename has come by itself already.
        EventKind::Modify(ModifyKind::Name(RenameMode::Both)) | EventKind::Access(_) => {
            return None;
        }
        _ => Hint::Touched,
    };
    let path = event.paths.first()?.strip_prefix(root).ok()?;
    Some((RelPath::new(paths::to_bytes(path)).ok()?, hint))
}
