//! Wakes the tasks that wait for a commit, such as a scheduler whose jobs have changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use towpath_runtime::lock;

/// A channel for each name that some task listens to. Clones share the channels.
#[derive(Clone, Default)]
pub(crate) struct CommitWakers(Arc<Mutex<HashMap<String, watch::Sender<()>>>>);

impl CommitWakers {
    pub(crate) fn listen(&self, name: &str) -> watch::Receiver<()> {
        let mut channels = lock(&self.0);
        // This is the only place that forgets the names to which nobody listens any more.
        channels.retain(|_, channel| !channel.is_closed());
        channels.entry(name.to_owned()).or_default().subscribe()
    }

    pub(crate) fn wake(&self, name: &str) {
        if let Some(channel) = lock(&self.0).get(name) {
            channel.send_replace(());
        }
    }

    pub(crate) fn wake_all(&self) {
        for channel in lock(&self.0).values() {
            channel.send_replace(());
        }
    }
}
