//! The hints of one folder: from events where they work, and none where the folder must be polled.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use towpath_config::WatchMode;
use towpath_runtime::{blocking, lock};
use towpath_wire::{Cause, RelPath, cause};

use super::events::{EventWatcher, Hint};

/// Hints beyond this many are dropped, and a scan makes up for them.
const MAX_QUEUED_HINTS: usize = 65_536;

/// Where a [`FolderWatcher`](crate::FolderWatcher) gets its hints from.
pub struct HintSource {
    watcher: Option<Arc<Mutex<EventWatcher>>>,
    hints: mpsc::Receiver<(RelPath, Hint)>,
    /// The hint that ended [`Self::ready`]. It comes before those in the channel.
    first_hint: Option<(RelPath, Hint)>,
    /// Why there is no watcher.
    polling_reason: Option<String>,
    is_remote: bool,
}

impl HintSource {
    /// Starts watching, which blocks. `remote` is the kind of network filesystem that the folder,
    /// or a part of it, is on. This fails only if `watch` demands events and they cannot be had.
    pub fn start(
        path: &Path,
        remote: Option<&str>,
        watch: WatchMode,
        recursive: bool,
    ) -> Result<Self> {
        let (sender, hints) = mpsc::channel(MAX_QUEUED_HINTS);
        let watcher = match (watch, remote) {
            (WatchMode::Poll, _) => Err("`watch` is \"poll\"".into()),
            (WatchMode::Auto, Some(kind)) => Err(cause!(
                "events-miss-changes",
                "it is on {filesystem}, where events miss changes",
                filesystem = kind
            )),
            _ => EventWatcher::start(path, recursive, sender).map_err(Cause::from),
        };
        if let Err(why) = &watcher
            && watch == WatchMode::Events
        {
            bail!(cause!(
                "cannot-watch",
                "cannot watch for events: {why}",
                why
            ));
        }
        Ok(Self {
            polling_reason: watcher.as_ref().err().map(Cause::to_string),
            watcher: watcher.ok().map(|watcher| Arc::new(Mutex::new(watcher))),
            hints,
            is_remote: remote.is_some(),
            first_hint: None,
        })
    }

    /// Whether other machines may write in the folder.
    pub(crate) fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Whether any events come. Even so, some folders may lack a watch.
    pub(crate) fn has_events(&self) -> bool {
        self.watcher.is_some()
    }

    /// Whether scans must do the work of events.
    pub(crate) fn is_polled(&self) -> bool {
        let watcher = self.watcher.as_ref();
        watcher.is_none_or(|watcher| lock(watcher).shortfall().is_some())
    }

    /// Why scans must do the work of events, if they must.
    pub(crate) fn polling_reason(&self) -> Option<String> {
        match &self.watcher {
            Some(watcher) => lock(watcher).shortfall().map(String::from),
            None => self.polling_reason.clone(),
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<(RelPath, Hint)> {
        self.first_hint
            .take()
            .or_else(|| self.hints.try_recv().ok())
    }

    /// Waits until [`Self::try_next`] has a hint. For a folder without events, it waits for ever.
    /// Cancelling this loses nothing.
    pub(crate) async fn ready(&mut self) {
        if self.first_hint.is_none() {
            self.first_hint = self.hints.recv().await;
        }
        if self.first_hint.is_none() {
            std::future::pending::<()>().await;
        }
    }

    /// Waits until all that has happened so far is among the hints, and every folder that they name
    /// is itself watched. A scan of a new folder before that could miss a file that no event
    /// reports.
    pub(crate) async fn catch_up(&self) {
        if let Some(watcher) = self.watcher.clone() {
            blocking(move || lock(&watcher).catch_up()).await;
        }
    }

    /// Whether events were lost since the last call, so that the folder must be watched anew and
    /// scanned.
    pub(crate) fn has_lost_hints(&self) -> bool {
        let watcher = self.watcher.as_ref();
        watcher.is_some_and(|watcher| lock(watcher).has_lost_hints())
    }
}
