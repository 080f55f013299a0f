//! Where hints come from: events where they work, and nowhere where the folder must be polled.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::mpsc;
use towpath_config::Watch;
use towpath_disk::{Hint, Tree, Watcher};
use towpath_node::{blocking, lock};
use towpath_wire::RelPath;

use crate::files::{FolderShare, root::Halted};

pub(super) struct Source {
    watcher: Option<Arc<Mutex<Watcher>>>,
    hints: mpsc::Receiver<(RelPath, Hint)>,
    polling: Option<String>,
    doubted: bool,
}

impl Source {
    pub(super) async fn start(share: &Arc<FolderShare>) -> Result<Self, Halted> {
        share.in_tree(Self::choose).await?
    }

    fn choose(share: &FolderShare, tree: &mut Tree) -> Result<Self, Halted> {
        let (settings, (sender, hints)) = (&share.settings, mpsc::channel(65_536));
        let watcher = match (settings.watch, tree.remote_filesystem()) {
            (Watch::Poll, _) => Err("`watch` is \"poll\"".to_owned()),
            (Watch::Auto, Some(kind)) => Err(format!("it is on {kind}, where events miss changes")),
            _ => {
                Watcher::start(&settings.path, settings.recursive, sender).map_err(|error| error.to_string())
            }
        };
        match watcher {
            Ok(watcher) => Ok(Self {
                watcher: Some(Arc::new(Mutex::new(watcher))),
                hints,
                polling: None,
                doubted: false,
            }),
            Err(why) if settings.watch == Watch::Events => {
                Err(Halted(format!("cannot watch for events: {why}")))
            }
            Err(why) => Ok(Self { watcher: None, hints, polling: Some(why), doubted: false }),
        }
    }

    /// Why scans must do the work of events, if they must.
    pub(super) fn polling(&self) -> Option<String> {
        self.polling.clone().or_else(|| lock(self.watcher.as_ref()?).shortfall().map(str::to_owned))
    }

    pub(super) fn try_next(&mut self) -> Option<(RelPath, Hint)> {
        self.hints.try_recv().ok()
    }

    pub(super) async fn next(&mut self) -> (RelPath, Hint) {
        match self.hints.recv().await {
            Some(hint) => hint,
            None => std::future::pending().await,
        }
    }

    /// See [`Watcher::catch_up`].
    pub(super) async fn catch_up(&self) {
        if let Some(watcher) = self.watcher.clone() {
            blocking(move || lock(&watcher).catch_up()).await;
        }
    }

    pub(super) fn doubt(&mut self, doubted: bool) {
        self.doubted |= doubted;
    }

    pub(super) fn has_lost_hints(&self) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| self.doubted || lock(watcher).has_lost_hints())
    }
}
