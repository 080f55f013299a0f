//! A shared folder. A change goes through `detect`, into the `journal`, and out by `publish`;
//! `list`, `serve` and `packets` answer those who ask.

mod content;
mod delays;
mod detect;
mod disks;
mod formers;
mod groups;
mod hand_in;
mod hold;
mod inspect;
mod items;
mod journal;
mod list;
mod packets;
mod publish;
mod root;
mod serve;
mod spool;
mod sr3;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use towpath_config::{Share, Tokens};
use towpath_disk::Hint;
use towpath_node::{Endpoint, Node, Scope, blocking, every, lock};
use towpath_wire::{
    Cause, Name, Overdue, Receipts, RelPath, ShareId, cause,
    status::{ShareState, ShareStatus, Shared, SharedFiles, Skip},
};

use crate::{RETENTION, subscribers};
use delays::DelayedChanges;
use formers::RecentVersions;
use groups::WorkGroups;
use hand_in::UploadLocks;
pub(crate) use hand_in::WriteResult;
use inspect::Inspections;
use journal::FileJournal;
pub(crate) use serve::routes;
pub use spool::HELD_FILES;
use spool::HoldSpool;
pub(crate) use spool::remove_spool;

pub(crate) struct FolderShare {
    node: Arc<Node>,
    id: ShareId,
    settings: Share,
    journal: FileJournal,
    spool: Arc<HoldSpool>,
    formers: RecentVersions,
    inspections: Inspections,
    scope: Scope,
    pub(crate) groups: WorkGroups,
    endpoint: Option<Endpoint>,
    /// For the detector, from `hand_in`.
    hints: mpsc::Sender<(RelPath, Hint)>,
    hinted: tokio::sync::Mutex<mpsc::Receiver<(RelPath, Hint)>>,
    turns: UploadLocks,
    sr3_problem: Mutex<Option<Cause>>,
    condition: Mutex<FolderHealth>,
    hashed: AtomicU64,
    sent_bytes: AtomicU64,
}

/// What the detector last saw.
#[derive(Clone)]
struct FolderHealth {
    halted: Option<Cause>,
    /// Every file that the first scan found has had its chance to enter the journal.
    scanned: bool,
    polling: Option<String>,
    pending: u64,
    skipped: BTreeMap<Skip, u64>,
    /// The first path that cannot be read, and why.
    unreadable: Option<Cause>,
    /// Why the files of a disk inside the folder are out of sight.
    hidden: Option<Cause>,
    /// Large files are being read, or wait for that.
    is_reading: bool,
    delays: Arc<DelayedChanges>,
    /// What a guess, or its kind, has left out.
    left_out: Arc<Vec<Cause>>,
    updated_at: Instant,
}

impl Default for FolderHealth {
    fn default() -> Self {
        Self {
            halted: None,
            scanned: false,
            polling: None,
            pending: 0,
            skipped: BTreeMap::new(),
            unreadable: None,
            hidden: None,
            is_reading: false,
            delays: Arc::default(),
            left_out: Arc::default(),
            updated_at: Instant::now(),
        }
    }
}

impl FolderHealth {
    /// Whether a file that the journal lacks is known not to be in the folder.
    fn is_complete(&self) -> bool {
        self.scanned && self.halted.is_none() && self.unreadable.is_none() && self.hidden.is_none()
    }
}

impl FolderShare {
    pub(crate) async fn start(
        node: &Arc<Node>,
        settings: Share,
        endpoint: Option<&Endpoint>,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let journal = FileJournal::open(&node.store, &settings.name).await?;
        let server = |at: &Endpoint| Endpoint {
            url: format!("{}/files/{}/", at.url, settings.name),
            ..at.clone()
        };
        let (hints, hinted) = mpsc::channel(64);
        let share = Arc::new(Self {
            hints,
            hinted: hinted.into(),
            turns: UploadLocks::default(),
            formers: RecentVersions::new(&node.state_dir),
            inspections: Inspections::default(),
            scope: scope.clone(),
            sr3_problem: Mutex::default(),
            node: node.clone(),
            id: ShareId {
                source: node.name.clone(),
                share: settings.name.clone(),
            },
            spool: HoldSpool::open(&node.state_dir, &settings, &journal).await?,
            groups: WorkGroups::load(&node.store, &settings.name, &journal.epoch).await?,
            journal,
            endpoint: endpoint.filter(|_| !settings.via_broker).map(server),
            settings,
            condition: Mutex::default(),
            hashed: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
        });
        if share.settings.tokens.write.is_some() {
            let share = share.clone();
            blocking(move || share.clear_uploads()).await;
        }
        scope.supervise(
            cause!("task-watching", "watching {share}", share = share.id),
            &share,
            detect::run,
        );
        scope.supervise(
            cause!("task-announcing", "announcing {share}", share = share.id),
            &share,
            crate::announce::run,
        );
        if let Some(exchange) = share.settings.sr3.clone() {
            let name = cause!(
                "task-announcing-sr3",
                "announcing {share} to Sarracenia",
                share = share.id
            );
            scope.supervise(name, &share, move |share| sr3::run(share, exchange.clone()));
        }
        scope.supervise(
            cause!(
                "task-offering",
                "offering {share} to groups",
                share = share.id
            ),
            &share,
            groups::offer,
        );
        scope.supervise(
            cause!(
                "task-releasing",
                "releasing what {share} holds",
                share = share.id
            ),
            &share,
            hold::release,
        );
        scope.supervise(
            cause!(
                "task-trimming-journal",
                "trimming the journal of {share}",
                share = share.id
            ),
            &share,
            Self::trim_daily,
        );
        Ok(share)
    }

    async fn trim_daily(self: Arc<Self>) -> Result<()> {
        let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH).enumerate();
        while let Some((day, ())) = days.next().await {
            let horizon = towpath_store::now() - RETENTION.as_millis() as i64;
            self.journal.trim(horizon).await?;
            // It would slow the scan of a start.
            if day > 0 {
                self.journal.index_contents().await?;
            }
            self.groups.forget_silent(horizon).await?;
            self.node
                .store
                .commit([subscribers::forget_silent(&self.id.share, horizon)])
                .await?;
        }
        Ok(())
    }

    /// While a relay's journal is new, the files in its folder may be stale copies, which a ring would
    /// carry back over their originals. These are the subscriptions that have yet to bring them up to date.
    fn unfilled(&self) -> impl Iterator<Item = &(String, PathBuf)> {
        let is_new = self.journal.is_in_first_scan();
        self.settings
            .filled_by
            .iter()
            .filter(move |(subscription, _)| {
                is_new && !lock(&self.node.filled).contains(subscription)
            })
    }

    /// What its download URLs start with. An approved share has none without TLS, and travels as sealed packets.
    fn server(&self) -> Option<&Endpoint> {
        self.endpoint
            .as_ref()
            .filter(|at| at.url.starts_with("https:") || !self.node.trust.protects(&self.id.share))
    }

    pub(crate) fn tokens(&self) -> &Tokens {
        &self.settings.tokens
    }

    /// For how long `hold` keeps a version at most.
    pub(crate) fn hold_time(&self) -> Option<Duration> {
        self.settings.hold.map(|hold| hold.at_most)
    }

    pub(crate) fn apply_receipts(&self, from: &Name, receipts: &Receipts) {
        self.groups.apply_receipts(from, receipts);
        self.formers.apply_receipts(receipts);
    }

    /// The detector notes its condition at least once a second. One that has stopped doing so sees no change.
    fn condition(&self) -> FolderHealth {
        let mut condition = lock(&self.condition).clone();
        let silence = condition.updated_at.elapsed();
        if silence > Overdue::LONG {
            condition.halted.get_or_insert_with(|| {
                cause!("folder-not-looked-at", "its folder has not been looked at for {seconds} s; see if the disk of {path} or of the state hangs or is full", seconds = silence.as_secs(), path = self.settings.path.display())
            });
        }
        condition
    }

    pub(crate) async fn status(&self) -> Result<ShareStatus> {
        let (condition, totals, seq) = (
            self.condition(),
            self.journal.totals().await?,
            self.journal.end(),
        );
        let (held, held_bytes) = self.journal.held_totals().await?;
        let state = match &condition {
            FolderHealth {
                halted: Some(_), ..
            } => ShareState::Halted,
            FolderHealth { scanned: false, .. } => ShareState::Scanning,
            FolderHealth {
                polling: Some(_), ..
            } => ShareState::Polling,
            _ => ShareState::Watching,
        };
        let groups = self.groups.status(&self.journal).await?;
        let deserted = Vec::from_iter(
            groups.iter().filter(|group| group.members.is_empty() && group.backlog > 0).map(|group| {
                cause!("group-without-member", "group {group} has work and no member; start one, or run `towpath forget {share} --group {group}`", group = group.name, share = self.id)
            }),
        );
        let waiting = self.unfilled().next().filter(|_| condition.pending > 0).map(|(subscription, _)| {
            cause!("relay-awaits-subscription", "the files that the folder began with are passed on when subscription {subscription} has caught up", subscription)
        });
        let problems = [
            condition.halted,
            condition.unreadable,
            condition.hidden,
            self.spool.problem(),
            waiting,
            lock(&self.sr3_problem).clone(),
        ];
        Ok(ShareStatus {
            share: self.id.clone(),
            path: self.settings.path.display().to_string(),
            state,
            problems: problems
                .into_iter()
                .flatten()
                .chain(condition.delays.problems())
                .chain(deserted)
                .collect(),
            seq,
            backlog: totals.unpublished,
            of: Shared::Files(SharedFiles {
                polling: condition.polling,
                files: totals.files,
                bytes: totals.bytes,
                pending: condition.pending,
                skipped: condition.skipped,
                notes: condition
                    .delays
                    .notes()
                    .chain(condition.left_out.iter().cloned())
                    .collect(),
                hashed: self.hashed.load(Relaxed),
                sent_bytes: self.sent_bytes.load(Relaxed),
                held,
                held_bytes,
                groups,
            }),
            subscribers: subscribers::statuses(
                &self.node.store,
                &self.id.share,
                &self.journal.epoch,
                seq,
            )
            .await?,
        })
    }
}
