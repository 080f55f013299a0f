//! Lets many watched folders share a few of the system's watchers (inotify instances).
//!
//! Linux allows a user only 128 instances by default, and each needs a thread. So only the first
//! few watchers of a process get one of their own. Two watchers whose folders overlap never share
//! one, since ending either would take watches from the other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak, mpsc};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use towpath_runtime::lock;

const UNSHARED_INSTANCES: usize = 16;

static INSTANCES: Mutex<Vec<Weak<WatcherInstance>>> = Mutex::new(Vec::new());

/// The queue of a thread that ends watches. Ending one waits for the instance's thread, which the
/// task that drops a watch must not do.
static ENDED_WATCHES: LazyLock<mpsc::Sender<(Arc<WatcherInstance>, PathBuf)>> =
    LazyLock::new(|| {
        let (sender, ended) = mpsc::channel::<(Arc<WatcherInstance>, PathBuf)>();
        std::thread::spawn(move || {
            for (instance, root) in ended {
                // This fails if the root has gone, and its watches with it.
                let _ = lock(&instance.backend).unwatch(&root);
                lock(&instance.handlers).remove(&root);
            }
        });
        sender
    });

type EventHandler = Box<dyn Fn(&notify::Result<Event>) + Send>;

type HandlersByRoot = Mutex<HashMap<PathBuf, EventHandler>>;

struct WatcherInstance {
    backend: Mutex<RecommendedWatcher>,
    handlers: Arc<HandlersByRoot>,
}

/// The watch of one root in some instance. Dropping it ends the watch.
pub(super) struct RootWatch {
    instance: Arc<WatcherInstance>,
    root: PathBuf,
}

impl RootWatch {
    /// `handler` gets the events at and below `root`, which is canonical, and those that have no
    /// path.
    pub(super) fn start(
        root: PathBuf,
        mode: RecursiveMode,
        handler: EventHandler,
    ) -> notify::Result<Self> {
        let mut instances = lock(&INSTANCES);
        let instance = choose(&mut instances, &root)?;
        lock(&instance.handlers).insert(root.clone(), handler);
        drop(instances);
        let watch = Self { instance, root };
        watch.backend().watch(&watch.root, mode)?;
        Ok(watch)
    }

    pub(super) fn backend(&self) -> MutexGuard<'_, RecommendedWatcher> {
        lock(&self.instance.backend)
    }
}

impl Drop for RootWatch {
    fn drop(&mut self) {
        // While this lock is held, no other root can join the instance.
        let mut instances = lock(&INSTANCES);
        if lock(&self.instance.handlers).len() == 1 {
            instances.retain(|instance| instance.as_ptr() != Arc::as_ptr(&self.instance));
        } else {
            let _ = ENDED_WATCHES.send((self.instance.clone(), std::mem::take(&mut self.root)));
        }
    }
}

/// Starts a new instance for `root`, or picks the least used one that watches no overlapping
/// folder.
fn choose(
    instances: &mut Vec<Weak<WatcherInstance>>,
    root: &Path,
) -> notify::Result<Arc<WatcherInstance>> {
    instances.retain(|instance| instance.strong_count() > 0);
    let mut candidates = Vec::from_iter(instances.iter().filter_map(Weak::upgrade));
    candidates.sort_by_cached_key(|instance| lock(&instance.handlers).len());
    let shared = candidates.into_iter().find(|instance| {
        !lock(&instance.handlers)
            .keys()
            .any(|other| other.starts_with(root) || root.starts_with(other))
    });
    if let Some(shared) = shared
        .clone()
        .filter(|_| instances.len() >= UNSHARED_INSTANCES)
    {
        return Ok(shared);
    }
    match WatcherInstance::start() {
        Ok(own) => {
            instances.push(Arc::downgrade(&own));
            Ok(own)
        }
        // Other programs of this user may have taken all remaining instances.
        Err(error) => shared.ok_or(error),
    }
}

impl WatcherInstance {
    fn start() -> notify::Result<Arc<Self>> {
        let handlers = Arc::<HandlersByRoot>::default();
        let config = Config::default()
            .with_follow_symlinks(false)
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let receivers = handlers.clone();
        let backend = RecommendedWatcher::new(move |event| dispatch(&receivers, &event), config)?;
        Ok(Arc::new(Self {
            backend: Mutex::new(backend),
            handlers,
        }))
    }
}

/// Passes an event to the handler of its root, or to all handlers if it has no path.
fn dispatch(handlers: &HandlersByRoot, event: &notify::Result<Event>) {
    let paths = match event {
        Ok(event) => &event.paths,
        Err(error) => &error.paths,
    };
    let handlers = lock(handlers);
    match paths.first() {
        Some(path) => path
            .ancestors()
            .filter_map(|root| handlers.get(root))
            .for_each(|handler| handler(event)),
        None => handlers.values().for_each(|handler| handler(event)),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::hints::events::EventWatcher;

    #[test]
    fn hundreds_of_watchers_share_a_few_instances_and_each_hears_of_its_own_folder() {
        let top = tempfile::tempdir().unwrap();
        let folder = |number: usize| top.path().join(number.to_string());
        let start = |number| {
            fs::create_dir_all(folder(number)).unwrap();
            let (sender, hints) = tokio::sync::mpsc::channel(100);
            (
                number,
                EventWatcher::start(&folder(number), true, sender).unwrap(),
                hints,
            )
        };
        // Each folder is watched twice, and the first of the two ends.
        let first = Vec::from_iter((0..200).map(start));
        let mut second = Vec::from_iter((0..200).map(start));
        let instances = super::lock(&super::INSTANCES).len();
        assert!(instances <= 2 * super::UNSHARED_INSTANCES, "{instances}");
        drop(first);

        for (number, watcher, hints) in &mut second {
            fs::write(folder(*number).join(format!("file-{number}")), "").unwrap();
            watcher.catch_up();
            let mut paths = Vec::from_iter(std::iter::from_fn(|| {
                Some(hints.try_recv().ok()?.0.to_string())
            }));
            paths.dedup();
            assert_eq!(paths, [format!("file-{number}")]);
        }
    }
}
