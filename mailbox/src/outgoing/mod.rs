//! The sender's end of a letter.
//!
//! `find` sees finished files in OUT, and `take` reads them; `hand_in` takes letters from a command or the API.
//! `draft` routes each, `several` splits a file of several messages, and `enter` records it with one copy for each recipient. `post` gives the copies to the
//! broker, `receipts` closes them, and `roll` finds out which were lost. `file` moves letters to BAK or ERR,
//! and `slips` takes those up again that a lost state has forgotten. `late` notices writes to a file that was sent.

mod copies;
mod draft;
mod enter;
pub(crate) mod file;
mod find;
mod hand_in;
pub(crate) mod late;
mod letters;
mod moved;
pub(crate) mod note;
pub(crate) mod post;
pub(crate) mod receipts;
pub(crate) mod roll;
mod routes;
mod several;
pub(crate) mod slips;
mod spool;
pub(crate) mod take;
mod trails;
mod unsent;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Mutex,
        atomic::{AtomicI64, AtomicU64},
    },
    time::{Duration, Instant},
};

use tokio::sync::{Notify, RwLock, RwLockWriteGuard, watch};
use towpath_node::lock;
use towpath_store::Store;
use towpath_wire::{Address, Cause, mail::Line};

use copies::DeliveryTable;
pub(crate) use draft::too_large;
use late::LateWrites;
use letters::LetterTable;
pub(crate) use letters::forget_ended;
use routes::RouteTableLoader;
pub use routes::read_routes;
pub use spool::SPOOLED_LETTERS;
pub(crate) use spool::{LetterContent, LetterSpool};

pub(crate) struct MailSender {
    pub(crate) letters: LetterTable,
    pub(crate) deliveries: DeliveryTable,
    table: RouteTableLoader,
    /// Held for writing while letters are taken. Posting waits for that, so an urgent letter at the end of
    /// a heap goes first; filing does, so no file leaves OUT while it is being read.
    gate: RwLock<()>,
    /// Whether `slips` has had its try. New letters must come after those that it enters again.
    has_recovered: watch::Sender<bool>,
    to_post: Notify,
    to_file: Notify,
    to_review: Notify,
    to_call: Notify,
    /// No open copy has an earlier deadline.
    first_deadline: AtomicI64,
    /// Whether receipts are being read.
    pub(crate) listening: watch::Sender<bool>,
    /// The roll calls that have no answer.
    calls: Mutex<HashMap<Line, RouteBackoff>>,
    /// Why the broker takes no letters for these.
    obstacles: Mutex<BTreeMap<(Address, bool), Cause>>,
    /// What lies in OUT and is not sent.
    unsent: Mutex<Vec<Cause>>,
    late_writes: LateWrites,
    pub(crate) pending: AtomicU64,
    pub(crate) delivered: AtomicU64,
}

impl MailSender {
    pub(crate) fn new(store: &Store, settings: &towpath_config::Mailbox) -> Self {
        let (gate, to_post, to_file, to_review, listening, calls, obstacles, pending, delivered) =
            Default::default();
        Self {
            letters: LetterTable::new(store, &settings.address),
            deliveries: DeliveryTable::new(store, &settings.address),
            table: RouteTableLoader::new(settings.routes.clone()),
            gate,
            has_recovered: watch::Sender::new(false),
            to_post,
            to_file,
            to_review,
            to_call: Notify::new(),
            first_deadline: AtomicI64::new(0),
            listening,
            calls,
            obstacles,
            unsent: Mutex::default(),
            late_writes: LateWrites::default(),
            pending,
            delivered,
        }
    }

    async fn until_recovered(&self) {
        _ = self.has_recovered.subscribe().wait_for(|has| *has).await;
    }

    /// Closes the gate, for new letters to be entered.
    async fn close_gate(&self) -> RwLockWriteGuard<'_, ()> {
        self.until_recovered().await;
        self.gate.write().await
    }

    pub(crate) fn problems(&self) -> Vec<Cause> {
        let mut obstacles = Vec::from_iter(lock(&self.obstacles).values().take(8).cloned());
        obstacles.dedup();
        let unsent = lock(&self.unsent).clone();
        self.table
            .problem()
            .into_iter()
            .chain(obstacles)
            .chain(unsent)
            .chain(self.late_writes.problems())
            .collect()
    }
}

/// Tries that grow rarer the longer they have been in vain.
#[derive(Clone, Copy)]
struct RouteBackoff {
    since: Instant,
    last: Instant,
    /// The part of the full pause that follows the last try. It is drawn once, as the time is asked for often.
    jitter: f64,
}

impl RouteBackoff {
    /// Notes a try. `earlier` is from those before it.
    fn after(earlier: Option<&Self>, now: Instant) -> Self {
        let jitter = towpath_wire::jitter(Duration::from_secs(1)).as_secs_f64();
        Self {
            since: earlier.map_or(now, |earlier| earlier.since),
            last: now,
            jitter,
        }
    }

    fn next_try(&self, [least, most]: [Duration; 2]) -> Instant {
        self.last
            + ((self.last - self.since) / 4)
                .clamp(least, most)
                .mul_f64(self.jitter)
    }
}
