//! A node's copy of the directory: which ones it adopts, and whether it is sure to have the newest.
//!
//! A monitor that is restored from a backup signs directories that have a higher version, but lack
//! the revocations since that backup. A node does not adopt such a directory. It keeps its own and
//! registers again, which makes the monitor merge the two. Until then the other one is "unmerged".

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Notify, watch};
use towpath_runtime::lock;
use towpath_runtime::time::{Instant, timeout};
use towpath_store::{Batch, Store};
use towpath_wire::trust::{
    Directory, DirectoryMember, DirectoryRevision, MembershipState, NodeGrants, PublicKeys,
    SignedDirectory,
};
use towpath_wire::{Cause, cause};

use super::forgeries::ForgeryCounter;
use super::identity::Identity;
use super::stored;
use super::view::DirectoryView;

/// How long a message waits for a directory that its sender has already.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// After such a wait in vain, no message waits for this long.
const CATCH_UP_COOLDOWN: Duration = Duration::from_secs(10);

pub struct DirectoryReplica {
    /// Notified when the node should register with its monitor: the monitor has news, or the broker
    /// is back.
    pub registration_due: Notify,
    pub(crate) forgeries: ForgeryCounter,
    store: Store,
    /// This is `None` if the node has joined no monitor.
    monitor_keys: Option<PublicKeys>,
    is_monitor: bool,
    view: watch::Sender<Arc<DirectoryView>>,
    /// Held while the view is changed.
    changing: tokio::sync::Mutex<()>,
    /// Whether all directories that waited in the node's queue have been read since it connected.
    is_queue_read: watch::Sender<bool>,
    unmerged: watch::Sender<Option<UnmergedDirectory>>,
    waited_in_vain_at: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct UnmergedDirectory {
    revision: DirectoryRevision,
    signed: SignedDirectory,
}

impl DirectoryReplica {
    /// Loads the stored directory. A node that `is_joining` starts without it.
    pub(super) async fn open(
        store: &Store,
        identity: Option<&Identity>,
        is_joining: bool,
    ) -> Result<Self> {
        let view = match identity {
            Some(identity) if is_joining => view_of_monitor_alone(identity),
            Some(identity) => load_view(store, identity).await?,
            None => DirectoryView::default(),
        };
        Ok(Self {
            registration_due: Notify::new(),
            forgeries: ForgeryCounter::default(),
            store: store.clone(),
            monitor_keys: identity.map(|identity| identity.monitor_keys),
            is_monitor: identity.is_some_and(Identity::is_of_monitor),
            view: watch::Sender::new(view.into()),
            changing: Default::default(),
            // A node that has not joined has no such queue.
            is_queue_read: watch::Sender::new(identity.is_none()),
            unmerged: watch::Sender::new(None),
            waited_in_vain_at: Mutex::default(),
        })
    }

    pub fn view(&self) -> Arc<DirectoryView> {
        self.view.borrow().clone()
    }

    /// Follows the changes of [`Self::view`].
    pub fn watch(&self) -> watch::Receiver<Arc<DirectoryView>> {
        self.view.subscribe()
    }

    /// The view, after a short wait if it is older than `version`. The sender of a message may have
    /// learnt of a new member or a new approval a moment before this node.
    pub(crate) async fn view_at_least(&self, version: i64) -> Arc<DirectoryView> {
        // A node that is joining, or a monitor that has been restored, learns the newer directory
        // from the messages themselves, and so must not wait.
        let is_behind =
            |view: &DirectoryView| view.signed.is_some() && view.directory.version < version;
        let is_cooling_down =
            || lock(&self.waited_in_vain_at).is_some_and(|at| at.elapsed() <= CATCH_UP_COOLDOWN);
        if is_behind(&self.view()) && !self.is_monitor && !is_cooling_down() {
            let mut views = self.watch();
            let is_in_vain = timeout(CATCH_UP_TIMEOUT, views.wait_for(|view| !is_behind(view)))
                .await
                .is_err();
            *lock(&self.waited_in_vain_at) = is_in_vain.then(Instant::now);
        }
        self.view()
    }

    /// Adopts a directory that the monitor has signed, if it is newer than the node's own and
    /// follows from that.
    pub async fn adopt(&self, signed: SignedDirectory) -> Result<()> {
        let directory = self.verify(&signed)?;
        let _changing = self.changing.lock().await;
        let own = self.view();
        if directory.version <= own.directory.version {
            return Ok(());
        }
        if !directory.may_replace(&own.directory) {
            let revision = directory.revision();
            let earlier = self
                .unmerged
                .send_replace(Some(UnmergedDirectory { revision, signed }));
            if earlier.is_none_or(|earlier| earlier.revision != revision) {
                self.registration_due.notify_one();
            }
            return Ok(());
        }
        // Only the monitor can merge. Any other node stops waiting at a later version too, since a
        // second restore may have made the merge impossible.
        let ends_wait = self.unmerged.borrow().as_ref().is_some_and(|unmerged| {
            let is_overtaken = !self.is_monitor && unmerged.revision.version < directory.version;
            directory.includes(unmerged.revision) || is_overtaken
        });
        // The view changes before the commit, so that a revocation holds even if the disk is full.
        let view = DirectoryView::new(directory, Some(signed.clone()), own.grants.clone());
        self.view.send_replace(view.into());
        if ends_wait {
            self.unmerged.send_replace(None);
        }
        self.store
            .commit([stored::save(stored::DIRECTORY, &signed)?])
            .await?;
        Ok(())
    }

    /// Handles a directory from the node's queue. On a monitor that does not know the directory, this
    /// waits until the monitor has merged it.
    pub(crate) async fn receive(&self, signed: SignedDirectory) -> Result<()> {
        if !self.is_monitor {
            return self.adopt(signed).await;
        }
        let revision = self.verify(&signed)?.revision();
        {
            let _changing = self.changing.lock().await;
            if !self.view().directory.includes(revision) {
                self.unmerged
                    .send_replace(Some(UnmergedDirectory { revision, signed }));
            }
        }
        self.until_merged().await;
        Ok(())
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

    /// Stores the node's grants if they have changed. Only then is `batch` committed, together with them.
    pub async fn set_grants(&self, grants: NodeGrants, mut batch: Batch) -> Result<()> {
        let _changing = self.changing.lock().await;
        let mut view = DirectoryView::clone(&self.view());
        if grants != view.grants {
            batch.push(stored::save(stored::GRANTS, &grants)?);
            self.store.commit(batch).await?;
            view.grants = grants;
            self.view.send_replace(view.into());
        }
        Ok(())
    }

    /// Whether the node knows of every revocation that has been sent to it. Approved data leaves
    /// only then.
    pub fn is_current(&self) -> bool {
        self.is_queue_read() && self.unmerged.borrow().is_none()
    }

    /// Waits until [`Self::is_current`].
    pub async fn until_current(&self) {
        while !self.is_current() {
            self.until_queue_is_read().await;
            self.until_merged().await;
        }
    }

    /// Why the node serves no approved share for now, unless it [is current](Self::is_current).
    pub(super) fn why_not_current(&self) -> Option<Cause> {
        if self.unmerged.borrow().is_some() {
            Some(cause!(
                "approvals-await-monitor",
                "it cannot confirm who is approved, so it serves nobody: the monitor was restored, and has yet to \
                 recover the newer directory; check that the monitor is running"
            ))
        } else if !self.is_queue_read() {
            Some(cause!(
                "approvals-await-broker",
                "it cannot confirm who is approved, so it serves nobody until the broker has passed on a message \
                 of its own; check the broker, its alarms and this node's permissions"
            ))
        } else {
            None
        }
    }

    pub(crate) fn is_queue_read(&self) -> bool {
        *self.is_queue_read.borrow()
    }

    pub(crate) fn set_queue_is_read(&self, is_read: bool) {
        self.is_queue_read.send_replace(is_read);
    }

    /// Waits until the node has read the directories that waited in its queue when it connected.
    pub(crate) async fn until_queue_is_read(&self) {
        let _ = self
            .is_queue_read
            .subscribe()
            .wait_for(|is_read| *is_read)
            .await;
    }

    async fn until_merged(&self) {
        let _ = self.unmerged.subscribe().wait_for(Option::is_none).await;
    }

    fn verify(&self, signed: &SignedDirectory) -> Result<Directory> {
        let keys = self.monitor_keys.as_ref();
        let keys = keys.with_context(|| cause!("not-joined", "this node has joined no monitor"))?;
        Ok(signed
            .verify(keys)
            .inspect_err(|why| self.forgeries.record(why.0.clone()))?)
    }
}

async fn load_view(store: &Store, identity: &Identity) -> Result<DirectoryView> {
    let signed: Option<SignedDirectory> = stored::load(store, stored::DIRECTORY).await?;
    // A directory that does not verify was signed by a monitor that the node had joined before.
    let Some(directory) = signed
        .as_ref()
        .and_then(|signed| signed.verify(&identity.monitor_keys).ok())
    else {
        return Ok(view_of_monitor_alone(identity));
    };
    let grants = stored::load(store, stored::GRANTS)
        .await?
        .unwrap_or_default();
    Ok(DirectoryView::new(directory, signed, grants))
}

/// What a node knows before its first directory: the keys of its monitor.
fn view_of_monitor_alone(identity: &Identity) -> DirectoryView {
    let monitor = DirectoryMember {
        keys: identity.monitor_keys,
        previous_keys: None,
        state: MembershipState::Active,
        joined_at: Default::default(),
        organisation: String::new(),
        organisation_changes: Vec::new(),
        previous_shares: Default::default(),
        addresses: Default::default(),
    };
    let members = [(identity.monitor.clone(), monitor)].into();
    DirectoryView::new(
        Directory {
            members,
            ..Directory::default()
        },
        None,
        NodeGrants::default(),
    )
}
