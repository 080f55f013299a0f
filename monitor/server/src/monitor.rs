//! The monitor as a role of a node. This file only starts the parts and connects them.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::Config;
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_pager::Pager;
use towpath_runtime::time::timeout;
use towpath_wire::command::Command;
use towpath_wire::status::Status;
use towpath_wire::{Body, Message, cause};

use crate::alerts::{
    AlertService, ExpectedDataChecker, SettingsEditor, {self},
};
use crate::services::MonitorServices;
use crate::{admin_commands, console, directory, queues};

/// How long [`Monitor::start`] waits for the monitor's queues to be read.
const QUEUES_READY_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle to the running monitor. Clones share the same services.
#[derive(Clone)]
pub struct Monitor(Arc<MonitorServices>);

impl Deref for Monitor {
    type Target = MonitorServices;

    fn deref(&self) -> &MonitorServices {
        &self.0
    }
}

impl Monitor {
    /// Opens the monitor's state, serves the console, and starts the background tasks. Returns
    /// `None` if the config has no `[monitor]` section.
    pub async fn start(node: &Arc<Node>, pager: &Pager, config: &Config) -> Result<Option<Self>> {
        let Some(monitor_config) = &config.monitor else {
            return Ok(None);
        };
        let services = MonitorServices::open(node, pager, config, monitor_config).await?;
        let monitor = Self(Arc::new(services));
        monitor.serve_console().await?;
        monitor.spawn_tasks();

        // The node's other roles start next, and the monitor must not miss their first messages.
        let _ = timeout(
            QUEUES_READY_TIMEOUT,
            queues::wait_until_all_are_read(&monitor),
        )
        .await;
        Ok(Some(monitor))
    }

    /// The address of the console.
    pub fn url(&self) -> &str {
        self.console_url.get().map_or("", String::as_str)
    }

    async fn serve_console(&self) -> Result<()> {
        self.listener.mount(console::routes(self));
        let endpoint = self
            .listener
            .serve(cause!("served-console", "the console"))
            .await?;
        self.console_url.get_or_init(|| endpoint.url.clone());
        Ok(())
    }

    /// Starts the background tasks. The node's scope restarts a task that fails.
    fn spawn_tasks(&self) {
        let scope = &self.node.scope;
        scope.supervise(
            cause!("task-reading-health", "reading health"),
            self,
            queues::read_health_queue,
        );
        scope.supervise(
            cause!("task-keeping-ledger", "keeping the ledger"),
            self,
            queues::read_ledger_queue,
        );
        scope.supervise(
            cause!("task-answering-enquiries", "answering enquiries"),
            self,
            queues::read_enquiries_queue,
        );
        scope.supervise(
            cause!("task-publishing-directory", "publishing the directory"),
            &self.directory,
            directory::publish_updates,
        );
        scope.supervise(
            cause!(
                "task-recovering-directory",
                "recovering a forgotten directory"
            ),
            &self.directory,
            directory::RegistryService::recover_forgotten_directories,
        );
        scope.supervise(
            cause!("task-listing-logins", "listing logins in the directory"),
            self,
            Self::follow_logins,
        );
        scope.supervise(
            cause!("task-following-organisations", "following organisations"),
            &self.settings_editor,
            SettingsEditor::follow_node_owners,
        );

        let console_url = self.url().to_owned();
        scope.supervise(
            cause!("task-judging-alerts", "judging alerts"),
            &self.alerts,
            move |alerts| alerts.evaluate_periodically(console_url.clone()),
        );
        scope.supervise(
            cause!("task-finding-place", "finding its place in the queue"),
            &self.alerts,
            AlertService::send_barriers,
        );
        let checker = ExpectedDataChecker::new(self.alerts.clone(), self.ledger.clone());
        scope.supervise(
            cause!("task-expecting-data", "expecting data"),
            &checker,
            ExpectedDataChecker::run,
        );
        let node = self.node.clone();
        scope.supervise(
            cause!("task-sending-heartbeat", "sending its heartbeat"),
            &self.alerts,
            move |service| alerts::send_external_heartbeats(service, node.clone()),
        );
        scope.supervise(
            cause!("task-trimming-ledger", "trimming the ledger"),
            self,
            Self::run_retention,
        );
    }

    /// Keeps the directory's list of logins equal to the accounts.
    async fn follow_logins(self) -> Result<()> {
        loop {
            self.directory.refresh_logins().await?;
            self.accounts.wait_for_change().await;
        }
    }
}

#[async_trait]
impl Role for Monitor {
    async fn configure(&self, config: &Config) -> Result<()> {
        self.settings_editor.reload(config).await
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let outcome = admin_commands::run(self, command).await;
        for reply in outcome.unwrap_or_else(|refusal| vec![refusal.into()]) {
            replies.send(reply).await?;
        }
        Ok(())
    }

    async fn answer_request(&self, request: &Message) -> Option<Result<Body>> {
        directory::answer_node_request(&self.directory, request).await
    }

    async fn report_status(&self, _: &mut Status) -> Result<()> {
        Ok(())
    }
}
