//! Which directory a node takes on, and whether it can be sure that its own is the newest.

use anyhow::{Context, Result};
use towpath_wire::{
    Cause, Name, cause,
    trust::{Directory, DirectoryRevision, SignedDirectory},
};

use super::{DirectoryView, Trust, keep};

/// A directory of the monitor's that the node has seen and not taken on, since the monitor has yet to merge it.
#[derive(Clone)]
pub(super) struct Unmerged {
    revision: DirectoryRevision,
    signed: SignedDirectory,
}

impl Trust {
    /// Takes on a directory that the monitor has signed, if it follows from the one that the node has.
    ///
    /// A restored monitor signs directories that have a higher version and lack the revocations since its backup.
    /// The node keeps its own then, and registers again, which has the monitor merge the two.
    pub async fn adopt(&self, signed: SignedDirectory) -> Result<()> {
        let directory = self.open_directory(&signed)?;
        let _alone = self.adopting.lock().await;
        let own = self.view().directory.clone();
        if directory.version > own.version && directory.may_replace(&own) {
            // Only the monitor can merge. Another node may wait for a merge that a second restore has made impossible.
            let is_settled =
                self.unmerged
                    .borrow()
                    .as_ref()
                    .is_some_and(|Unmerged { revision, .. }| {
                        directory.includes(*revision)
                            || (!self.is_monitor() && revision.version < directory.version)
                    });
            // A revocation holds at once, even if the disk is full.
            self.view.send_replace(
                DirectoryView::clone(&self.view())
                    .with(directory, Some(signed.clone()))
                    .into(),
            );
            if is_settled {
                self.unmerged.send_replace(None);
            }
            self.store.commit([keep("directory", &signed)?]).await?;
        } else if directory.version > own.version {
            let revision = directory.revision();
            let known = self
                .unmerged
                .send_replace(Some(Unmerged { revision, signed }));
            if known.is_none_or(|known| known.revision != revision) {
                self.registration_due.notify_one();
            }
        }
        Ok(())
    }

    /// Deals with a directory from the node's queue. A monitor that has forgotten it waits until it has merged it.
    pub(super) async fn receive(&self, signed: SignedDirectory) -> Result<()> {
        if !self.is_monitor() {
            return self.adopt(signed).await;
        }
        let revision = self.open_directory(&signed)?.revision();
        let alone = self.adopting.lock().await;
        if !self.view().directory.includes(revision) {
            self.unmerged
                .send_replace(Some(Unmerged { revision, signed }));
        }
        drop(alone);
        Ok(self
            .unmerged
            .subscribe()
            .wait_for(Option::is_none)
            .await
            .map(drop)?)
    }

    /// On a monitor: waits for a directory that it signed after the backup that it was restored from.
    pub async fn next_unmerged(&self) -> Result<SignedDirectory> {
        let unmerged = self
            .unmerged
            .subscribe()
            .wait_for(Option::is_some)
            .await?
            .clone();
        Ok(unmerged.context("no directory is forgotten")?.signed)
    }

    fn is_monitor(&self) -> bool {
        self.monitor() == Some(&self.node)
    }

    fn open_directory(&self, signed: &SignedDirectory) -> Result<Directory> {
        let identity = self
            .identity
            .as_ref()
            .with_context(|| cause!("not-joined", "this node has joined no monitor"))?;
        Ok(signed
            .verify(&identity.monitor_keys)
            .inspect_err(|why| self.note_forgery(why.0.clone()))?)
    }

    /// Whether the node knows of every revocation that has been sent to it. Approved data leaves only then.
    pub fn is_current(&self) -> bool {
        *self.has_read_queue.borrow() && self.unmerged.borrow().is_none()
    }

    /// Why nobody is given this share of this node's now, whatever is approved.
    pub fn why_withheld(&self, share: &Name) -> Option<Cause> {
        if self.is_current() || !self.protects(share) {
            None
        } else if self.unmerged.borrow().is_some() {
            Some(cause!(
                "approvals-await-monitor",
                "it cannot confirm who is approved, so it serves nobody: the monitor was restored, and has yet to \
                 recover the newer directory; check that the monitor is running"
            ))
        } else {
            Some(cause!(
                "approvals-await-broker",
                "it cannot confirm who is approved, so it serves nobody until the broker has passed on a message \
                 of its own; check the broker, its alarms and this node's permissions"
            ))
        }
    }
}
