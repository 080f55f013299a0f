//! The role that publishes shares: it journals what changes, announces it, and serves the bytes.
//!
//! It never waits for a subscriber. Whatever one misses, it asks the journal for.

mod announce;
mod api;
mod files;
mod retire;
mod subscribers;
mod tables;

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::{Mutex, Notify};
use towpath_config::{Config, Share};
use towpath_node::{Fleet, Node, Role, Scope, commands::Replies};
use towpath_wire::{
    Body, Digest, List, Message, Name, Read, Refusal, Select, cause,
    command::{Command, Reply},
    status::{ShareState, Status},
};

use files::FolderShare;
pub use files::HELD_FILES;
use tables::TableShare;

/// How long removals and silent subscribers are remembered. One that stays away longer is
/// reconciled by content.
const RETENTION: Duration = Duration::from_secs(30 * 86_400);

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_journal.sql"),
    include_str!("../migrations/2_growing_files_and_disks.sql"),
    include_str!("../migrations/3_departed_collectors.sql"),
    include_str!("../migrations/4_rounds_of_rows.sql"),
];

type FolderShares = Arc<Fleet<Share, FolderShare>>;

#[derive(Clone)]
struct RunningShares {
    node: Arc<Node>,
    folders: FolderShares,
    tables: Arc<Fleet<towpath_config::TableShare, TableShare>>,
}

impl RunningShares {
    fn has(&self, name: &Name) -> bool {
        self.folders.get(name.as_str()).is_some() || self.tables.get(name.as_str()).is_some()
    }

    fn scope(&self, name: &Name) -> Option<Scope> {
        self.folders
            .scope(name.as_str())
            .or_else(|| self.tables.scope(name.as_str()))
    }

    /// Answers a request about a share that its sender may have.
    async fn answer(&self, name: &Name, request: &Message) -> Result<Body> {
        let folder = self.folders.get(name.as_str());
        let tables = self.tables.get(name.as_str());
        let reason = match (&request.body, folder, tables) {
            (Body::List(list), Some(share), _) => {
                return share.page(&request.source, list).await.map(Body::Page);
            }
            (Body::Digest(digest), Some(share), _) => {
                return share.digests(digest).await.map(Body::Digests);
            }
            (Body::Read(read), Some(share), _) => return share.packet(read).await,
            (Body::Select(select), _, Some(share)) => {
                return share.select(&request.source, select).await;
            }
            (Body::Read(read), _, Some(share)) => return share.packet(read).await,
            (_, Some(_), _) => cause!(
                "share-is-folder",
                "its share {share} is a folder; give the subscription a `path` instead of a `database`",
                share = name
            ),
            (_, _, Some(_)) => {
                cause!(
                    "share-is-tables",
                    "its share {share} has tables; give the subscription a `database` instead of a `path`",
                    share = name
                )
            }
            _ => cause!(
                "no-such-share",
                "it has no share named {share}; check `from`",
                share = name
            ),
        };
        Ok(Body::Refusal(Refusal {
            reason,
            gone: matches!(request.body, Body::List(_) | Body::Select(_)),
        }))
    }

    /// The refusal for a sender that may not have the share now.
    fn refusal(&self, name: &Name, request: &Message) -> Option<Body> {
        let trust = &self.node.trust;
        let reason = if trust.admits_sender(name, request) {
            trust.withholds(name)?
        } else {
            let how = if request.is_verified {
                cause!(
                    "see-catalog",
                    "`towpath catalog` shows how its request stands"
                )
            } else {
                cause!("join-first", "first run `towpath join`")
            };
            cause!(
                "approval-lacking",
                "its share {share} needs an approval that {node} lacks; {advice}",
                share = name,
                node = request.source,
                advice = how
            )
        };
        Some(Body::Refusal(Refusal {
            reason,
            gone: false,
        }))
    }
}

/// SQLite's integers are signed.
fn to_sql_integer(number: u64) -> i64 {
    number.min(i64::MAX as u64) as i64
}

#[derive(Clone)]
pub struct Producer {
    node: Arc<Node>,
    shares: RunningShares,
    hears_subscribers: Arc<Once>,
    forgets_retired: Arc<Once>,
    /// Held while shares are stopped and started.
    configuring: Arc<Mutex<()>>,
    reconfigured: Arc<Notify>,
}

impl Producer {
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        node.store.migrate("producer", MIGRATIONS).await?;
        let shares = RunningShares {
            node: node.clone(),
            folders: Arc::new(Fleet::new(&node.scope)),
            tables: Arc::new(Fleet::new(&node.scope)),
        };
        node.listener.mount(files::routes(shares.folders.clone()));
        api::mount(node, &shares);
        let [hears_subscribers, forgets_retired] = [(); 2].map(|()| Arc::new(Once::new()));
        let (configuring, reconfigured) = Default::default();
        Ok(Self {
            node: node.clone(),
            shares,
            hears_subscribers,
            forgets_retired,
            configuring,
            reconfigured,
        })
    }
}

#[async_trait]
impl Role for Producer {
    async fn configure(&self, config: &Config) -> Result<()> {
        // The port is opened first, since that is the step that a reload can fail at.
        let endpoint = match config.serves_shares() {
            true => Some(
                self.node
                    .listener
                    .serve(cause!("served-files", "files"))
                    .await?,
            ),
            false => None,
        };
        if !config.shares.is_empty() || !config.table_shares.is_empty() {
            self.hears_subscribers
                .call_once(|| subscribers::listen(&self.node, &self.shares));
        }
        let _configuring = self.configuring.lock().await;
        let desired = config
            .shares
            .iter()
            .map(|share| (share.name.to_string(), share.clone()))
            .collect();
        self.shares
            .folders
            .reconcile(desired, |share, scope| {
                FolderShare::start(&self.node, share, endpoint, scope)
            })
            .await?;
        let desired = config
            .table_shares
            .iter()
            .map(|share| (share.name.to_string(), share.clone()))
            .collect();
        self.shares
            .tables
            .reconcile(desired, |share, scope| {
                TableShare::start(&self.node, share, scope)
            })
            .await?;
        self.reconfigured.notify_one();
        self.forgets_retired.call_once(|| {
            self.node.scope.supervise(
                cause!("task-forgetting-shares", "forgetting old shares"),
                self,
                Self::forget_retired,
            )
        });
        self.node
            .store
            .commit([tables::delete_batches_except(
                config.table_shares.iter().map(|share| &share.name),
            )])
            .await
            .map(drop)
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        for share in self.shares.folders.members() {
            status.shares.push(share.status().await?);
        }
        for share in self.shares.tables.members() {
            status.shares.push(share.status().await?);
        }
        let trust = &self.node.trust;
        for share in &mut status.shares {
            let name = &share.share.share;
            let stall = self.shares.scope(name).and_then(|scope| scope.stall());
            // A broker that is away is the node's problem, and no fault of the share.
            let withheld = trust.withholds(name).filter(|_| status.broker.connected);
            for why in stall.into_iter().chain(withheld) {
                share.state = ShareState::Halted;
                share.problems.push(why);
            }
        }
        for share in status
            .shares
            .iter_mut()
            .filter(|one| trust.monitor().is_none() && trust.protects(&one.share.share))
        {
            share.problems.push(cause!("share-needs-monitor", "it needs approval, so nobody can have it until this node has joined a monitor; run `towpath join`"));
        }
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        let reply = match command {
            Command::Accept { share: name } => match self.shares.folders.get(name.as_str()) {
                Some(share) => Reply::Changed(share.accept().await?.into()),
                None => Reply::Mistaken(format!("this node shares no folder named {name}").into()),
            },
            Command::Forget {
                share: id,
                group: Some(group),
            } => {
                match self.shares.folders.get(id.share.as_str()).filter(|_| id.source == self.node.name) {
                    Some(share) if share.groups.forget(group).await? => Reply::Changed(1),
                    _ => Reply::Mistaken(
                        format!(
                            "this node has no group {group} of {id}; see `towpath status` at the producer"
                        )
                        .into(),
                    ),
                }
            }
            _ => return Ok(()),
        };
        replies.send(reply).await
    }

    async fn answer(&self, request: &Message) -> Option<Result<Body>> {
        let (Body::List(List { share: name, .. })
        | Body::Digest(Digest { share: name, .. })
        | Body::Select(Select { share: name, .. })
        | Body::Read(Read { share: name, .. })) = &request.body
        else {
            return None;
        };
        if let Some(refusal) = self.shares.refusal(name, request) {
            return Some(Ok(refusal));
        }
        let answering = self.shares.answer(name, request);
        let answer = match self.shares.scope(name) {
            Some(scope) => {
                scope
                    .attribute(
                        cause!(
                            "task-serving-share",
                            "serving {node}.{share}",
                            node = self.node.name,
                            share = name
                        ),
                        answering,
                    )
                    .await
            }
            None => answering.await,
        };
        // An answer may take minutes, and the approval may have ended meanwhile.
        Some(self.shares.refusal(name, request).map_or(answer, Ok))
    }
}
