//! Where hints come from: events where they work, and nowhere where the folder must be polled.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use towpath_config::WatchMode;
use towpath_disk::{EventWatcher, Hint};
use towpath_wire::{Cause, RelPath, cause};

use crate::{blocking, lock};

pub struct HintSource {
    watcher: Option<Arc<Mutex<EventWatcher>>>,
    hints: mpsc::Receiver<(RelPath, Hint)>,
    polling: Option<String>,
    is_remote: bool,
    doubted: bool,
}

impl HintSource {
    /// It blocks. `remote` is the kind of network filesystem that the folder, or a part of it, is on.
    pub fn start(
        path: &Path,
        remote: Option<&str>,
        watch: WatchMode,
        recursive: bool,
    ) -> Result<Self> {
        let (sender, hints) = mpsc::channel(65_536);
        let watcher = match (watch, remote) {
            (WatchMode::Poll, _) => Err("`watch` is \"poll\"".into()),
            (WatchMode::Auto, Some(kind)) => Err(cause!(
                "events-miss-changes",
                "it is on {filesystem}, where events miss changes",
                filesystem = kind
            )),
            _ => EventWatcher::start(path, recursive, sender).map_err(Cause::from),
        };
        let (watcher, polling) = match watcher {
            Ok(watcher) => (Some(Arc::new(Mutex::new(watcher))), None),
            Err(why) if watch == WatchMode::Events => {
                bail!(cause!(
                    "cannot-watch",
                    "cannot watch for events: {why}",
                    why
                ))
            }
            Err(why) => (None, Some(why.into())),
        };
        Ok(Self {
            watcher,
            hints,
            polling,
            is_remote: remote.is_some(),
            doubted: false,
        })
    }

    /// Whether other machines may write in the folder.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Why scans must do the work of events, if they must.
    pub fn polling_reason(&self) -> Option<String> {
        self.polling
            .clone()
            .or_else(|| lock(self.watcher.as_ref()?).shortfall().map(String::from))
    }

    pub fn try_next(&mut self) -> Option<(RelPath, Hint)> {
        self.hints.try_recv().ok()
    }

    pub async fn next(&mut self) -> (RelPath, Hint) {
        match self.hints.recv().await {
            Some(hint) => hint,
            None => std::future::pending().await,
        }
    }

    /// See [`EventWatcher::catch_up`].
    pub async fn catch_up(&self) {
        if let Some(watcher) = self.watcher.clone() {
            blocking(move || lock(&watcher).catch_up()).await;
        }
    }

    pub fn set_lost_hints_if(&mut self, doubted: bool) {
        self.doubted |= doubted;
    }

    pub fn has_lost_hints(&self) -> bool {
        self.watcher
            .as_ref()
            .is_some_and(|watcher| self.doubted || lock(watcher).has_lost_hints())
    }
}
