//! Filesystem events, as hints about where to look.

mod instances;

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use notify::{
    Config, ErrorKind, Event, EventKind, RecursiveMode, Watcher as _,
    event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode},
};
use tokio::sync::mpsc;
use towpath_wire::{Cause, RelPath, cause};

use instances::RootWatch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// A file was made, by opening it or by a link.
    Created,
    /// It was written to and is still open.
    Writing,
    /// It was closed after writing.
    Closed,
    /// It was renamed to this name.
    Renamed,
    /// It was deleted, or renamed away.
    Gone,
    /// Anything else, and whatever a scan finds.
    Touched,
}

pub struct EventWatcher {
    watch: RootWatch,
    lost: Arc<AtomicBool>,
    full: Arc<AtomicBool>,
}

fn too_many_folders() -> Cause {
    cause!(
        "too-many-watches",
        "the system allows no more watches; raise fs.inotify.max_user_watches"
    )
}

impl EventWatcher {
    /// Hints that do not fit into `hints` are dropped, and [`Self::has_lost_hints`] says so.
    pub fn start(
        root: &Path,
        recursive: bool,
        hints: mpsc::Sender<(RelPath, Hint)>,
    ) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let (lost, full) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let handler = {
            let (root, lost, full) = (root.clone(), lost.clone(), full.clone());
            move |event: &notify::Result<Event>| {
                let passed = match event {
                    Ok(event) if event.need_rescan() || moves(event, &root) => false,
                    Ok(event) => {
                        translate(&root, event).is_none_or(|hint| hints.try_send(hint).is_ok())
                    }
                    Err(error) => {
                        full.fetch_or(
                            matches!(error.kind, ErrorKind::MaxFilesWatch),
                            Ordering::Relaxed,
                        );
                        // A folder that is gone or unreadable is met, and reported, by the scan of it.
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
        let watch = RootWatch::start(root, mode, Box::new(handler)).map_err(explain)?;
        Ok(Self { watch, lost, full })
    }

    /// Returns once all that has happened so far is among the hints, and every folder that they name is
    /// itself watched. Scanning a new folder before that could miss a file both ways.
    pub fn catch_up(&mut self) {
        // Neither call changes anything. The watcher's thread reads the kernel's events before it answers
        // the first, and passes them on before it answers the second.
        let mut backend = self.watch.backend();
        let _ = backend.update_paths(Vec::new());
        let _ = backend.configure(Config::default());
    }

    /// Whether hints were lost since the last call.
    pub fn has_lost_hints(&self) -> bool {
        self.lost.swap(false, Ordering::Relaxed)
    }

    /// Why some folders are not watched, if so.
    pub fn shortfall(&self) -> Option<Cause> {
        self.full.load(Ordering::Relaxed).then(too_many_folders)
    }
}

fn explain(error: notify::Error) -> io::Error {
    match error.kind {
        ErrorKind::MaxFilesWatch => io::Error::other(too_many_folders()),
        ErrorKind::Io(cause)
            if cause.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) =>
        {
            io::Error::other(cause!(
                "too-many-watchers",
                "the system allows no more watchers; raise fs.inotify.max_user_instances"
            ))
        }
        _ => io::Error::other(error),
    }
}

/// A root that is moved or deleted takes its watches along, even if it is back at once.
fn moves(event: &Event, root: &Path) -> bool {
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
    Some((RelPath::new(path.as_os_str().as_bytes()).ok()?, hint))
}
