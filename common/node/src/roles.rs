//! The roles of a running node, taken together: configuring them, and collecting their status.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use chrono::{DateTime, SubsecRound, Utc};
use towpath_config::Config;
use towpath_runtime::time::timeout;
use towpath_runtime::{all_stalls, lock};
use towpath_wire::status::Status;
use towpath_wire::{Cause, cause};

use crate::node::{Node, StatusSource};
use crate::role::Role;

/// How long one role may take to report its part of the status.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct RunningNode {
    pub(crate) node: Arc<Node>,
    pub(crate) roles: Vec<Box<dyn Role>>,
    /// The config that the node was started with. A reload cannot change some of its settings.
    pub(crate) first_config: Config,
    started_at: DateTime<Utc>,
    failed_reload: Mutex<Option<Cause>>,
}

impl RunningNode {
    pub(crate) fn new(node: Arc<Node>, roles: Vec<Box<dyn Role>>, config: Config) -> Arc<Self> {
        let running = Arc::new(Self {
            node,
            roles,
            first_config: config,
            started_at: Utc::now().trunc_subsecs(0),
            failed_reload: Mutex::default(),
        });
        running
            .node
            .set_status_source(Arc::downgrade(&running) as _);
        running
    }

    pub(crate) async fn configure(&self, config: &Config) -> Result<()> {
        self.node.trust.configure_shares(config);
        for role in &self.roles {
            role.configure(config).await?;
        }
        self.node.log.configure(config);
        self.node.trust.set_commanders(&config.accept_commands_from);
        Ok(())
    }

    /// Reads the config file again. If that fails, `status` says so until a reload succeeds.
    pub(crate) async fn reload(&self) {
        let failure = self.try_to_reload().await.err().map(|error| {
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

    async fn try_to_reload(&self) -> Result<()> {
        let config = Config::load(&self.first_config.file)
            .map_err(|mistakes| anyhow!(Cause::joined("; ", mistakes.lines())))?;
        let keys = self.first_config.needs_restart(&config);
        ensure!(
            keys.is_empty(),
            cause!(
                "change-needs-restart",
                "a change of {settings} needs a restart",
                settings = keys.join(", ")
            )
        );
        self.configure(&config).await
    }

    /// The problems that belong to no role.
    fn problems(&self) -> Vec<Cause> {
        let mut problems = Vec::from_iter(lock(&self.failed_reload).clone());
        problems.extend(self.node.log.problem());
        problems.extend(self.node.scope.failures());
        problems.extend(all_stalls());
        problems.extend(self.node.messenger.problem());
        problems
    }
}

#[async_trait]
impl StatusSource for RunningNode {
    async fn status(&self) -> Result<Status> {
        let mut status = Status {
            node: self.node.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            ok: false,
            problems: self.problems(),
            broker: self.node.messenger.bus().status(),
            directory: None,
            shares: Vec::new(),
            subscriptions: Vec::new(),
            mailboxes: Vec::new(),
        };
        status.directory = self.node.trust.status(&mut status.problems);
        for role in &self.roles {
            match timeout(REPORT_TIMEOUT, role.report_status(&mut status)).await {
                Ok(outcome) => outcome?,
                Err(_) => status.problems.push(cause!(
                    "status-incomplete",
                    "part of this status is missing, as it was not read within {seconds} s; check the node's disks",
                    seconds = REPORT_TIMEOUT.as_secs()
                )),
            }
        }
        Ok(status.with_ok_computed())
    }
}
