//! The state that the sending tasks of one mailbox share, and the signals between those tasks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::{Notify, RwLock, RwLockWriteGuard, watch};
use towpath_runtime::lock;
use towpath_wire::{Address, Cause};

use super::archive::late_writes::LateWrites;
use super::intake::route_table::RouteTableLoader;
use super::resend::probe_schedule::ProbeSchedule;
use super::state::delivery_table::DeliveryTable;
use super::state::letter_table::LetterTable;
use crate::context::MailboxContext;

/// The status names no more than this many blocked routes.
const MAX_REPORTED_ROUTES: usize = 8;

/// The sending side of one mailbox.
pub(crate) struct MailSender {
    pub(crate) mailbox: Arc<MailboxContext>,
    pub(crate) letters: LetterTable,
    pub(crate) deliveries: DeliveryTable,
    pub(super) route_table: RouteTableLoader,
    pub(crate) late_writes: LateWrites,
    pub(super) probes: Mutex<ProbeSchedule>,

    /// Held for writing while new letters are read and recorded. The publisher waits for it, so an
    /// urgent letter at the end of many files still goes first. The archiver waits for it, so no
    /// file leaves OUT while it is being read.
    pub(super) intake_lock: RwLock<()>,
    /// Whether recovery has run, successfully or not. New letters wait for that, because they must
    /// be ordered after the recovered ones.
    pub(super) has_recovered: watch::Sender<bool>,
    /// Whether the queue of receipts exists and is being read.
    pub(super) reading_receipts: watch::Sender<bool>,
    /// No open delivery has an earlier deadline than this.
    pub(super) earliest_deadline: AtomicI64,
    pub(super) wake_publisher: Notify,
    pub(super) wake_prober: Notify,
    pub(super) wake_archiver: Notify,
    pub(super) wake_manifest_cleanup: Notify,

    /// Why the broker accepts no letters on some routes, by address and by whether it is urgent.
    pub(super) blocked_routes: Mutex<BTreeMap<(Address, bool), Cause>>,
    /// A description of each file that lies in OUT and is not sent.
    pub(super) unsent_problems: Mutex<Vec<Cause>>,
    /// How many files in OUT have been seen and are not yet letters.
    pub(crate) pending_files: AtomicU64,
    /// How many deliveries have succeeded since the mailbox started.
    pub(crate) delivered_count: AtomicU64,
}

impl MailSender {
    pub(crate) fn new(mailbox: &Arc<MailboxContext>) -> Self {
        Self {
            mailbox: mailbox.clone(),
            letters: LetterTable::new(mailbox.store(), mailbox.address()),
            deliveries: DeliveryTable::new(mailbox.store(), mailbox.address()),
            route_table: RouteTableLoader::default(),
            late_writes: LateWrites::default(),
            probes: Mutex::default(),
            intake_lock: RwLock::default(),
            has_recovered: watch::Sender::new(false),
            reading_receipts: watch::Sender::new(false),
            earliest_deadline: AtomicI64::new(0),
            wake_publisher: Notify::new(),
            wake_prober: Notify::new(),
            wake_archiver: Notify::new(),
            wake_manifest_cleanup: Notify::new(),
            blocked_routes: Mutex::default(),
            unsent_problems: Mutex::default(),
            pending_files: AtomicU64::new(0),
            delivered_count: AtomicU64::new(0),
        }
    }

    pub(super) async fn wait_until_recovered(&self) {
        _ = self.has_recovered.subscribe().wait_for(|has| *has).await;
    }

    /// Takes the lock under which new letters are recorded, once recovery has run.
    pub(super) async fn lock_intake(&self) -> RwLockWriteGuard<'_, ()> {
        self.wait_until_recovered().await;
        self.intake_lock.write().await
    }

    pub(crate) fn is_reading_receipts(&self) -> bool {
        *self.reading_receipts.borrow()
    }

    /// Call this before publishing. A receipt that is sent before its queue exists would be lost.
    pub(super) async fn wait_until_reading_receipts(&self) -> Result<()> {
        let mut reading = self.reading_receipts.subscribe();
        reading.wait_for(|is_reading| *is_reading).await?;
        Ok(())
    }

    /// Everything on the sending side that needs the user's attention, for the status.
    pub(crate) fn problems(&self) -> Vec<Cause> {
        let mut blocked = Vec::from_iter(
            lock(&self.blocked_routes)
                .values()
                .take(MAX_REPORTED_ROUTES)
                .cloned(),
        );
        // The urgent and the normal route to one address often have the same problem.
        blocked.dedup();
        let mut problems = Vec::from_iter(self.route_table.problem());
        problems.extend(blocked);
        problems.extend(lock(&self.unsent_problems).clone());
        problems.extend(self.late_writes.problems());
        problems
    }
}
