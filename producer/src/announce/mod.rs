//! Announcers: tasks that follow a share's journal and publish a notice for each change.
//!
//! - `announcer` has the [`Announcer`] trait and its contract.
//! - `native` publishes Towpath's own notices. Every share has this announcer.
//! - `sr3` publishes a folder's changes a second time, in Sarracenia's format.
//! - `conformance` tests both announcers against the contract.
//!
//! This file is the one place that picks a share's announcers from its config.

mod announcer;
#[cfg(test)]
mod conformance;
pub(crate) mod native;
mod sr3;

use std::sync::Arc;

use announcer::Announcer;
use native::NativeAnnouncer;
use native::files::FileNotices;
use native::rows::RowNotices;
use sr3::Sr3Announcer;
use towpath_runtime::Scope;
use towpath_wire::Cause;

/// All announcers of one share.
pub(crate) struct Announcers(Vec<Arc<dyn Announcer>>);

impl Announcers {
    pub(crate) fn for_folder(notices: FileNotices) -> Self {
        let root = notices.root.clone();
        let items = notices.items.clone();
        let native = NativeAnnouncer::new(root.node.clone(), root.id.clone(), notices);
        let mut announcers: Vec<Arc<dyn Announcer>> = vec![Arc::new(native)];
        if let Some(exchange) = root.config.sr3.clone() {
            let node = root.node.clone();
            let connect = move || node.connect_external_broker(&exchange.broker);
            let sr3 = Sr3Announcer::new(exchange.name, connect, root, items);
            announcers.push(Arc::new(sr3));
        }
        Self(announcers)
    }

    pub(crate) fn for_tables(notices: RowNotices) -> Self {
        let native = NativeAnnouncer::new(notices.node.clone(), notices.id.clone(), notices);
        Self(vec![Arc::new(native)])
    }

    /// Runs each announcer as a task of its own, so that none can delay another.
    pub(crate) fn start(&self, scope: &Scope) {
        for announcer in &self.0 {
            scope.supervise(announcer.task_name(), announcer, |announcer| async move {
                announcer.run().await
            });
        }
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = Cause> {
        self.0.iter().filter_map(|announcer| announcer.problem())
    }
}
