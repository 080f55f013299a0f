//! A node with its roles: what it does with a config and a command.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::{DateTime, SubsecRound, Utc};
use futures_util::StreamExt;
use tokio::{net::UnixListener, time::timeout};
use towpath_config::Config;
use towpath_store::{Batch, ParkedJob};
use towpath_wire::{
    Cause, Queue, ReceiptOutcome, cause,
    command::{Command, CommandReply},
    status::Status,
};

use crate::{
    Node, Role, blocking,
    commands::{self, ReplySender},
    door::Door,
    lock, log,
    requests::Lanes,
    stalls, tail,
};

/// For one role's part of the status.
const REPORT_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Running {
    pub(crate) node: Arc<Node>,
    pub(crate) roles: Vec<Box<dyn Role>>,
    has_monitor: bool,
    pub(crate) lanes: Lanes,
    started_at: DateTime<Utc>,
    failed_reload: Mutex<Option<Cause>>,
}

impl Running {
    pub(crate) fn new(node: &Arc<Node>, roles: Vec<Box<dyn Role>>, config: &Config) -> Arc<Self> {
        Arc::new(Self {
            node: node.clone(),
            roles,
            has_monitor: config.monitor.is_some(),
            lanes: Lanes::new(&node.name),
            started_at: Utc::now().trunc_subsecs(0),
            failed_reload: Mutex::default(),
        })
    }

    pub(crate) async fn configure(&self, config: &Config) -> Result<()> {
        self.node.trust.configure(config);
        for role in &self.roles {
            role.configure(config).await?;
        }
        self.node.log.configure(config);
        self.node.trust.set_commanders(&config.accept_commands_from);
        Ok(())
    }

    pub(crate) async fn reload(&self, first: &Config) {
        let reloading = async {
            let config = Config::load(&first.file)
                .map_err(|all| anyhow!(Cause::joined("; ", all.lines())))?;
            let keys = first.needs_restart(&config);
            ensure!(
                keys.is_empty(),
                cause!(
                    "change-needs-restart",
                    "a change of {settings} needs a restart",
                    settings = keys.join(", ")
                )
            );
            self.configure(&config).await
        };
        let failure = reloading.await.err().map(|error| {
            cause!(
                "config-not-reloaded",
                "the config was not reloaded: {why}",
                why = error
            )
        });
        match &failure {
            Some(failure) => tracing::error!("{failure}"),
            None => tracing::info!("the config was reloaded"),
        }
        *lock(&self.failed_reload) = failure;
    }

    pub(crate) async fn serve_commands(self: Arc<Self>, socket: Arc<UnixListener>) -> Result<()> {
        let door = Door::new("commands");
        loop {
            let ((stream, _), running) = (socket.accept().await?, self.clone());
            let Some(pass) = door.admit() else { continue };
            self.node.scope.spawn(async move {
                let execute =
                    |command, replies| async move { running.execute(&command, &replies).await };
                if let Err(error) = commands::serve(stream, pass, execute).await {
                    tracing::debug!("a command was cut short: {error:#}");
                }
            });
        }
    }

    pub(crate) async fn execute(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let store = &self.node.store;
        match command {
            Command::Status => {
                replies
                    .send(CommandReply::Status(self.status().await?))
                    .await
            }
            Command::Tail { pattern } => {
                let passing = self
                    .node
                    .messenger
                    .listen(&Queue::tail(&self.node.name, pattern))
                    .await?;
                tail(
                    passing.map(|incoming| (incoming.message, incoming.ack)),
                    pattern,
                    replies,
                )
                .await
            }
            Command::ParkedList => {
                let mut after = 0;
                while let page @ [.., last] = &store.list_parked(after).await?[..] {
                    after = last.id;
                    for parked in page {
                        replies.send(CommandReply::Parked(parked.clone())).await?;
                    }
                }
                Ok(())
            }
            Command::ParkedRetry { ids } | Command::ParkedDrop { ids } => {
                let unknown = store.not_parked(ids.as_deref().unwrap_or_default()).await?;
                let reply = match (unknown.first(), command) {
                    (Some(id), _) => CommandReply::UsageError(cause!(
                        "nothing-parked-as",
                        "nothing is parked as {id}; see `towpath parked list`",
                        id
                    )),
                    (None, Command::ParkedRetry { .. }) => CommandReply::Changed(
                        store
                            .retry_parked(ids.as_deref(), |jobs| {
                                self.note_parked(jobs, ReceiptOutcome::Retrying)
                            })
                            .await?,
                    ),
                    (None, _) => CommandReply::Changed(
                        store
                            .drop_parked(ids.as_deref(), |jobs| {
                                self.note_parked(jobs, ReceiptOutcome::Dropped)
                            })
                            .await?,
                    ),
                };
                replies.send(reply).await
            }
            _ if command.needs_monitor() && !self.has_monitor => {
                replies
                    .send(CommandReply::UsageError(
                        "this node has no [monitor]; run this on the monitor's machine".into(),
                    ))
                    .await
            }
            Command::Logs {
                node: None,
                all: false,
                search,
            } => {
                let (folder, search) = (self.node.log.folder().unwrap_or_default(), search.clone());
                for line in blocking(move || log::search(&folder, &search))
                    .await
                    .with_context(|| cause!("cannot-read-log", "cannot read the log"))?
                {
                    replies.send(CommandReply::LogLine(line)).await?;
                }
                Ok(())
            }
            Command::RotateLogs => {
                self.node
                    .log
                    .rotate()
                    .context("cannot start a new log file")?;
                replies.send(CommandReply::Changed(1)).await
            }
            _ => {
                for role in &self.roles {
                    role.execute_command(command, replies).await?;
                }
                Ok(())
            }
        }
    }

    async fn note_parked(&self, jobs: Vec<ParkedJob>, outcome: ReceiptOutcome) -> Result<Batch> {
        let mut batch = Batch::default();
        for role in &self.roles {
            role.add_parked_receipts(&jobs, outcome, &mut batch).await?;
        }
        Ok(batch)
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        let failed_reload = lock(&self.failed_reload).clone();
        let mut status = Status {
            node: self.node.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            ok: false,
            problems: failed_reload
                .into_iter()
                .chain(self.node.log.problem())
                .chain(self.node.scope.failures())
                .chain(stalls::all())
                .chain(self.node.messenger.problem())
                .collect(),
            broker: self.node.messenger.bus().status(),
            directory: None,
            shares: Vec::new(),
            subscriptions: Vec::new(),
            mailboxes: Vec::new(),
        };
        status.directory = self.node.trust.status(&mut status.problems);
        for role in &self.roles {
            match timeout(REPORT_DEADLINE, role.report_status(&mut status)).await {
                Ok(outcome) => outcome?,
                Err(_) => status.problems.push(cause!("status-incomplete", "part of this status is missing, as it was not read within {seconds} s; check the node's disks", seconds = REPORT_DEADLINE.as_secs())),
            }
        }
        Ok(status.with_ok_computed())
    }
}
