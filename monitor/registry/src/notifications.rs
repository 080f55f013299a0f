//! Passes the news of a commit to the task that publishes it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tokio::sync::Notify;
use towpath_runtime::lock;
use towpath_wire::Name;

/// The nodes that must be told to register again, because their grants have changed.
#[derive(Default)]
pub(crate) struct NodeNotifications {
    nodes: Mutex<BTreeSet<Name>>,
    committed: Notify,
}

impl NodeNotifications {
    pub(crate) fn add(&self, nodes: impl IntoIterator<Item = Name>) {
        lock(&self.nodes).extend(nodes);
    }

    /// Removes and returns all the nodes. The caller adds them again if it cannot notify them.
    pub(crate) fn take(&self) -> BTreeSet<Name> {
        std::mem::take(&mut *lock(&self.nodes))
    }

    pub(crate) fn wake_publisher(&self) {
        self.committed.notify_one();
    }

    /// Waits until [`Self::wake_publisher`] has been called since the last wait.
    pub(crate) async fn wait_for_commit(&self) {
        self.committed.notified().await;
    }
}
