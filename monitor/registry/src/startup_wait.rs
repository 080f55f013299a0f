//! Holds back changes after the monitor's start, until the members have registered.
//!
//! A monitor that was restored from a backup has forgotten its latest directories. A member that
//! registers shows which directory it has, so the monitor can recover it before it signs a new one.

use std::collections::BTreeSet;

use tokio::sync::watch;
use towpath_wire::Name;

/// The active members that have not registered since the start.
pub(crate) struct StartupWait {
    missing: watch::Sender<BTreeSet<Name>>,
}

impl StartupWait {
    pub(crate) fn new(members: BTreeSet<Name>) -> Self {
        Self {
            missing: watch::Sender::new(members),
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.missing.borrow().is_empty()
    }

    /// Waits until every member has registered, or [`Self::end`] is called.
    pub(crate) async fn wait(&self) {
        let _ = self.missing.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    pub(crate) fn mark_registered(&self, member: &Name) {
        self.missing
            .send_if_modified(|missing| missing.remove(member));
    }

    /// Stops waiting for the members that are still missing.
    pub(crate) fn end(&self) {
        self.missing.send_replace(BTreeSet::new());
    }
}
