//! A shared folder.
//!
//! A change is found by `detect`, stored in the `journal`, published by `crate::announce`, and
//! fetched through `serve`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `detect` | watches and scans the folder, hashes files, and writes the journal |
//! | `journal` | the share's paths in the order of their last change |
//! | `serve` | listings, verification and content for subscribers |
//! | `root` | access to the folder, only while it is the one that the journal describes |
//! | `disks` | the same check for disks that are mounted inside the folder |
//! | `rules` | which paths are shared |
//! | `hold` | keeps copies of versions until collectors have them |
//! | `recent_versions` | keeps replaced versions readable for slow downloads |
//! | `groups` | divides files among the members of a group |
//! | `upload` | writes and deletes files for clients of the HTTP API |
//! | `health`, `delays`, `status` | what the share reports about itself |
//!
//! [`FolderShare`] builds these parts, gives each what it needs, and starts their tasks.

mod delays;
mod detect;
mod disks;
mod groups;
pub(crate) mod health;
pub(crate) mod hold;
pub(crate) mod journal;
mod recent_versions;
pub(crate) mod root;
mod rules;
pub(crate) mod serve;
mod status;
#[cfg(test)]
pub(crate) mod test_support;
pub(crate) mod upload;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use detect::context::DetectorContext;
use groups::WorkGroups;
use groups::offers::OfferPublisher;
use health::FolderHealthCell;
use hold::release::HoldReleaser;
use hold::spool::HoldSpool;
use recent_versions::RecentVersions;
use root::ShareRoot;
use serve::content::ContentStore;
use serve::items::ItemBuilder;
use serve::listing::JournalLister;
use serve::urls::DownloadUrls;
use serve::verify::FolderVerifier;
use status::StatusSources;
use tokio::sync::mpsc;
use towpath_config::{ApiTokens, ShareConfig};
use towpath_http::Endpoint;
use towpath_node::Node;
use towpath_runtime::{Periodic, Reconciler, Scope};
use towpath_wire::status::ShareStatus;
use towpath_wire::{Body, Name, PacketRequest, Receipts, cause};
use upload::Uploads;

use crate::announce::Announcers;
use crate::announce::native::files::FileNotices;
use crate::state::retention_cutoff;
use crate::subscribers;

/// How many hints from uploads and verifications may be queued for the detector.
const MAX_QUEUED_HINTS: usize = 64;
const TRIM_SCHEDULE: Periodic = Periodic::DAILY;

/// All running folder shares of the node, by name.
pub(crate) type FolderShares = Arc<Reconciler<ShareConfig, FolderShare>>;

/// One running share of a folder.
pub(crate) struct FolderShare {
    root: Arc<ShareRoot>,
    detector: Arc<DetectorContext>,
    items: Arc<ItemBuilder>,
    announcers: Announcers,
    pub(crate) lister: JournalLister,
    pub(crate) verifier: FolderVerifier,
    pub(crate) uploads: Uploads,
    pub(crate) groups: Arc<WorkGroups>,
}

impl FolderShare {
    /// Opens the share's state and starts its tasks, which run until `scope` stops. `endpoint` is
    /// the node's file server, if it has one.
    pub(crate) async fn start(
        node: &Arc<Node>,
        config: ShareConfig,
        endpoint: Option<&Endpoint>,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let share = Arc::new(Self::open(node, config, endpoint, &scope).await?);
        if share.tokens().write.is_some() {
            share.uploads.remove_leftovers().await;
        }
        share.start_tasks(&scope);
        Ok(share)
    }

    async fn open(
        node: &Arc<Node>,
        config: ShareConfig,
        endpoint: Option<&Endpoint>,
        scope: &Scope,
    ) -> Result<Self> {
        let root = Arc::new(ShareRoot::open(node, config).await?);
        let spool = HoldSpool::open(&node.state_dir, &root.config, &root.journal).await?;
        let groups = WorkGroups::load(&node.store, &root.id.share, &root.journal.epoch).await?;
        let groups = Arc::new(groups);
        let recent = Arc::new(RecentVersions::new(&node.state_dir));
        let health = Arc::new(FolderHealthCell::new(root.config.path.clone()));
        let (hint_sender, hint_receiver) = mpsc::channel(MAX_QUEUED_HINTS);

        let detector = Arc::new(DetectorContext {
            root: root.clone(),
            spool: spool.clone(),
            recent: recent.clone(),
            health: health.clone(),
            requested_hints: hint_receiver.into(),
            hashed_files: AtomicU64::new(0),
        });
        let urls = DownloadUrls::new(root.clone(), endpoint);
        let contents = ContentStore::new(root.clone(), spool, recent);
        let items = Arc::new(ItemBuilder::new(root.clone(), urls, contents));
        Ok(Self {
            announcers: Announcers::for_folder(FileNotices {
                root: root.clone(),
                items: items.clone(),
                health: health.clone(),
            }),
            lister: JournalLister {
                root: root.clone(),
                items: items.clone(),
                health: health.clone(),
                groups: groups.clone(),
            },
            verifier: FolderVerifier::new(root.clone(), health, hint_sender.clone(), scope.clone()),
            uploads: Uploads::new(root.clone(), hint_sender),
            root,
            detector,
            items,
            groups,
        })
    }

    fn start_tasks(self: &Arc<Self>, scope: &Scope) {
        let id = &self.root.id;
        scope.supervise(
            cause!("task-watching", "watching {share}", share = id),
            &self.detector,
            detect::run,
        );
        self.announcers.start(scope);

        let offers = OfferPublisher {
            root: self.root.clone(),
            items: self.items.clone(),
            groups: self.groups.clone(),
        };
        scope.supervise(
            cause!("task-offering", "offering {share} to groups", share = id),
            &offers,
            OfferPublisher::run,
        );

        let releaser = HoldReleaser {
            root: self.root.clone(),
            spool: self.detector.spool.clone(),
            groups: self.groups.clone(),
        };
        scope.supervise(
            cause!("task-releasing", "releasing what {share} holds", share = id),
            &releaser,
            HoldReleaser::run,
        );
        scope.supervise(
            cause!(
                "task-trimming-journal",
                "trimming the journal of {share}",
                share = id
            ),
            self,
            Self::trim_daily,
        );
    }

    /// Trims at the start, and then daily.
    async fn trim_daily(self: Arc<Self>) -> Result<()> {
        let mut has_run = false;
        let trim = move || {
            let is_first_run = !std::mem::replace(&mut has_run, true);
            self.clone().trim(is_first_run)
        };
        TRIM_SCHEDULE.run(trim).await
    }

    /// Forgets old tombstones, silent groups and silent subscribers.
    async fn trim(self: Arc<Self>, is_first_run: bool) -> Result<()> {
        let cutoff = retention_cutoff();
        self.root.journal.trim(cutoff).await?;
        // Indexing at the start would slow down the first scan.
        if !is_first_run {
            self.root.journal.index_contents().await?;
        }
        self.groups.forget_silent(cutoff).await?;
        let forget = subscribers::forget_silent(&self.root.id.share, cutoff);
        self.root.node.store.commit([forget]).await?;
        Ok(())
    }

    pub(crate) fn tokens(&self) -> &ApiTokens {
        &self.root.config.tokens
    }

    /// For how long `hold` keeps a version at most. Returns `None` for a share without `hold`.
    pub(crate) fn max_hold_time(&self) -> Option<Duration> {
        self.root.config.hold.map(|hold| hold.max_age)
    }

    pub(crate) fn apply_receipts(&self, sender: &Name, receipts: &Receipts) {
        self.groups.apply_receipts(sender, receipts);
        self.detector.recent.apply_receipts(receipts);
    }

    /// Responds to a request for content over the broker.
    pub(crate) async fn read_packet(&self, read: &PacketRequest) -> Result<Body> {
        serve::packets::read_packet(&self.items.contents, read, self.root.node.packet_size).await
    }

    /// Carries out `towpath accept`: shares whatever folder is at the path now, with the disks
    /// inside it. Returns whether that changed anything.
    pub(crate) async fn accept(&self) -> Result<bool> {
        let root_changed = self.root.accept().await?;
        let disks_changed = disks::accept_mounted(&self.root).await?;
        Ok(root_changed || disks_changed)
    }

    pub(crate) async fn status(&self) -> Result<ShareStatus> {
        status::report(StatusSources {
            detector: &self.detector,
            contents: &self.items.contents,
            groups: &self.groups,
            announcers: &self.announcers,
        })
        .await
    }
}
