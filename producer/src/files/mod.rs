//! A shared folder. A change goes through `detect`, into the `journal`, and out by `publish`;
//! `list` and `serve` answer those who ask.

mod content;
mod detect;
mod items;
mod journal;
mod list;
mod publish;
mod root;
mod serve;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_config::Share;
use towpath_node::{Endpoint, Node, Scope, every, lock};
use towpath_wire::{
    ShareId,
    status::{ShareState, ShareStatus, Skip},
};

use crate::subscribers;
use journal::Journal;
pub(crate) use serve::routes;

/// How long removals and silent subscribers are remembered. One that stays away longer is
/// reconciled by content.
const MEMORY: Duration = Duration::from_secs(30 * 86_400);

pub(crate) struct FolderShare {
    node: Arc<Node>,
    id: ShareId,
    settings: Share,
    journal: Journal,
    /// What its download URLs start with.
    server: Option<Endpoint>,
    condition: Mutex<Condition>,
    hashed: AtomicU64,
    sent_bytes: AtomicU64,
}

/// What the detector last saw.
#[derive(Clone, Default)]
struct Condition {
    halted: Option<String>,
    /// Every file that the first scan found has had its chance to enter the journal.
    scanned: bool,
    polling: Option<String>,
    pending: u64,
    skipped: BTreeMap<Skip, u64>,
    /// The first path that cannot be read, and why.
    unreadable: Option<String>,
}

impl Condition {
    /// Whether a file that the journal lacks is known not to be in the folder.
    fn is_whole(&self) -> bool {
        self.scanned && self.halted.is_none() && self.unreadable.is_none()
    }
}

impl FolderShare {
    pub(crate) async fn start(
        node: &Arc<Node>,
        settings: Share,
        endpoint: Option<&Endpoint>,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let share = Arc::new(Self {
            node: node.clone(),
            id: ShareId { source: node.name.clone(), share: settings.name.clone() },
            journal: Journal::open(&node.store, &settings.name).await?,
            server: endpoint
                .map(|at| Endpoint { url: format!("{}/files/{}/", at.url, settings.name), ..at.clone() }),
            settings,
            condition: Mutex::default(),
            hashed: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
        });
        scope.supervise(format!("watching {}", share.id), &share, detect::run);
        scope.supervise(format!("announcing {}", share.id), &share, publish::run);
        scope.supervise(format!("trimming the journal of {}", share.id), &share, Self::trim_daily);
        Ok(share)
    }

    async fn trim_daily(self: Arc<Self>) -> Result<()> {
        let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
        while days.next().await.is_some() {
            let horizon = towpath_store::now() - MEMORY.as_millis() as i64;
            self.journal.trim(horizon).await?;
            self.node.store.commit([subscribers::forget_silent(&self.id.share, horizon)]).await?;
        }
        Ok(())
    }

    fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    pub(crate) async fn status(&self) -> Result<ShareStatus> {
        let (condition, totals, seq) = (self.condition(), self.journal.totals().await?, self.journal.end());
        let state = match &condition {
            Condition { halted: Some(_), .. } => ShareState::Halted,
            Condition { scanned: false, .. } => ShareState::Scanning,
            Condition { polling: Some(_), .. } => ShareState::Polling,
            _ => ShareState::Watching,
        };
        Ok(ShareStatus {
            share: self.id.clone(),
            path: self.settings.path.display().to_string(),
            state,
            problems: condition.halted.into_iter().chain(condition.unreadable).collect(),
            polling: condition.polling,
            files: totals.files,
            bytes: totals.bytes,
            seq,
            pending: condition.pending,
            backlog: totals.unpublished,
            skipped: condition.skipped,
            hashed: self.hashed.load(Relaxed),
            sent_bytes: self.sent_bytes.load(Relaxed),
            subscribers: subscribers::of(&self.node.store, &self.id.share, &self.journal.epoch, seq).await?,
        })
    }
}
