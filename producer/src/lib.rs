//! The producer: the role that publishes shares. A share is a folder or a set of database tables.
//! The producer records each change in the share's journal, announces it on the broker, and serves
//! the content to subscribers.
//!
//! # Invariants
//!
//! - Nothing is announced that is not in the journal. A change counts as published only when the
//!   broker has confirmed it.
//! - The producer never waits for a subscriber. A subscriber that misses a notice requests the
//!   change from the journal.
//! - Out of sight is not deleted. A missing disk or an unreadable folder never causes a removal.
//!
//! # Where to start reading
//!
//! | Module | Job |
//! | --- | --- |
//! | this file | [`Producer`] starts and stops shares as the config says |
//! | `files` | a shared folder: detect, journal, serve |
//! | `tables` | a shared set of tables: capture, journal, serve |
//! | `announce` | publishes notices of what enters a journal |
//! | `shares` | the running shares; routes a broker request to the right one |
//! | `api` | the HTTP API of shares |
//! | `receipts`, `subscribers` | read what subscribers report, and store it |
//! | `cleanup` | deletes the state of shares that have left the config |
//! | `state` | the migrations, and how long state is kept |

mod announce;
mod api;
mod cleanup;
mod files;
mod receipts;
mod shares;
mod state;
mod subscribers;
mod tables;

use std::sync::{Arc, Once};

use anyhow::Result;
use async_trait::async_trait;
use cleanup::RemovedShareCleaner;
use files::FolderShare;
pub use files::hold::spool::HELD_FILES;
use shares::RunningShares;
use tables::TableShare;
pub use tables::capture;
use towpath_config::Config;
use towpath_http::Endpoint;
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::status::{ShareState, ShareStatus, Status};
use towpath_wire::{Body, Message, Name, ShareId, cause};

/// The role that runs all of a node's shares.
#[derive(Clone)]
pub struct Producer {
    node: Arc<Node>,
    shares: RunningShares,
    cleaner: Arc<RemovedShareCleaner>,
    receipt_reader_started: Arc<Once>,
    cleaner_started: Arc<Once>,
}

impl Producer {
    /// Migrates the producer's tables and mounts its HTTP routes. No share runs until
    /// [`Role::configure`] is called.
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        node.store.migrate("producer", state::MIGRATIONS).await?;
        let shares = RunningShares::new(node);
        node.listener
            .mount(files::serve::http::routes(shares.folders.clone()));
        api::mount(node, &shares);
        Ok(Self {
            node: node.clone(),
            cleaner: Arc::new(RemovedShareCleaner::new(shares.clone())),
            shares,
            receipt_reader_started: Arc::new(Once::new()),
            cleaner_started: Arc::new(Once::new()),
        })
    }

    /// Starts, restarts and stops shares until the running ones match the config.
    async fn reconcile_shares(&self, config: &Config, endpoint: Option<&Endpoint>) -> Result<()> {
        let folders = config
            .shares
            .iter()
            .map(|share| (share.name.to_string(), share.clone()))
            .collect();
        self.shares
            .folders
            .reconcile(folders, |share, scope| {
                FolderShare::start(&self.node, share, endpoint, scope)
            })
            .await?;

        let tables = config
            .table_shares
            .iter()
            .map(|share| (share.name.to_string(), share.clone()))
            .collect();
        self.shares
            .tables
            .reconcile(tables, |share, scope| {
                TableShare::start(&self.node, share, scope)
            })
            .await?;
        Ok(())
    }

    /// Adds the problems that a share cannot see itself: a stalled task, and a lack of trust.
    fn add_outside_problems(&self, status: &mut ShareStatus, is_broker_connected: bool) {
        let trust = &self.node.trust;
        let name = &status.share.share;
        let stall = self.shares.scope(name).and_then(|scope| scope.stall());
        // A disconnected broker is reported for the node. It is not a fault of the share.
        let withheld = trust.why_withheld(name).filter(|_| is_broker_connected);
        for why in stall.into_iter().chain(withheld) {
            status.state = ShareState::Halted;
            status.problems.push(why);
        }
        if trust.monitor().is_none() && trust.protects(name) {
            status.problems.push(cause!(
                "share-needs-monitor",
                "it needs approval, so nobody can have it until this node has joined a \
                 monitor; run `towpath join`"
            ));
        }
    }

    /// Carries out `towpath accept`.
    async fn accept_folder(&self, name: &Name) -> Result<CommandReply> {
        Ok(match self.shares.folders.get(name.as_str()) {
            Some(share) => CommandReply::Changed(share.accept().await?.into()),
            None => {
                CommandReply::UsageError(format!("this node shares no folder named {name}").into())
            }
        })
    }

    /// Carries out `towpath forget --group`.
    async fn forget_group(&self, id: &ShareId, group: &Name) -> Result<CommandReply> {
        if id.source == self.node.name
            && let Some(share) = self.shares.folders.get(id.share.as_str())
            && share.groups.forget(group).await?
        {
            return Ok(CommandReply::Changed(1));
        }
        let why =
            format!("this node has no group {group} of {id}; see `towpath status` at the producer");
        Ok(CommandReply::UsageError(why.into()))
    }
}

#[async_trait]
impl Role for Producer {
    async fn configure(&self, config: &Config) -> Result<()> {
        // The port is opened first, because that is the step at which a reload can fail.
        let endpoint = if config.serves_shares() {
            let purpose = cause!("served-files", "files");
            Some(self.node.listener.serve(purpose).await?)
        } else {
            None
        };
        if !config.shares.is_empty() || !config.table_shares.is_empty() {
            self.receipt_reader_started
                .call_once(|| receipts::start(&self.shares));
        }

        let _cleanup_paused = self.cleaner.pause().await;
        self.reconcile_shares(config, endpoint).await?;
        self.cleaner.wake();
        self.cleaner_started.call_once(|| {
            self.node.scope.supervise(
                cause!("task-forgetting-shares", "forgetting old shares"),
                &self.cleaner,
                RemovedShareCleaner::run,
            )
        });

        let table_shares = config.table_shares.iter().map(|share| &share.name);
        let delete = tables::journal::delete_batches_except(table_shares);
        self.node.store.commit([delete]).await?;
        Ok(())
    }

    async fn report_status(&self, status: &mut Status) -> Result<()> {
        for share in self.shares.folders.members() {
            status.shares.push(share.status().await?);
        }
        for share in self.shares.tables.members() {
            status.shares.push(share.status().await?);
        }
        for share in &mut status.shares {
            self.add_outside_problems(share, status.broker.connected);
        }
        Ok(())
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let reply = match command {
            Command::Accept { share } => self.accept_folder(share).await?,
            Command::Forget {
                share,
                group: Some(group),
            } => self.forget_group(share, group).await?,
            _ => return Ok(()),
        };
        replies.send(reply).await
    }

    async fn answer_request(&self, request: &Message) -> Option<Result<Body>> {
        let name = match &request.body {
            Body::ListRequest(list) => &list.share,
            Body::DigestRequest(digest) => &digest.share,
            Body::RowRequest(rows) => &rows.share,
            Body::PacketRequest(read) => &read.share,
            _ => return None,
        };
        Some(self.shares.respond(name, request).await)
    }
}
