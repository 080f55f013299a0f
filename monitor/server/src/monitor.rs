//! The monitor as a role of a node. This file only starts the parts and connects them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use towpath_alerts::{AlertService, ExpectedDataChecker, SettingsEditor, send_external_heartbeats};
use towpath_config::Config;
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_pager::Pager;
use towpath_registry::{RegistryService, answer_node_request, publish_updates};
use towpath_runtime::time::timeout;
use towpath_wire::command::Command;
use towpath_wire::status::Status;
use towpath_wire::{Body, Message, cause};

use crate::services::MonitorServices;
use crate::{admin_commands, queues, retention};

/// How long [`Monitor::start`] waits for the monitor's queues to be read.
const QUEUES_READY_TIMEOUT: Duration = Duration::from_secs(2);

/// The running monitor.
pub struct Monitor {
    services: Arc<MonitorServices>,
    console_url: String,
}

impl Monitor {
    /// Opens the monitor's state, serves the console, and starts the background tasks. Returns
    /// `None` if the config has no `[monitor]` section.
    pub async fn start(node: &Arc<Node>, pager: &Pager, config: &Config) -> Result<Option<Self>> {
        let Some(monitor_config) = &config.monitor else {
            return Ok(None);
        };
        let services = MonitorServices::open(node, pager, config, monitor_config).await?;
        let console_url =
            towpath_console::serve(services.for_console(), &services.listener).await?;
        let monitor = Self {
            services: Arc::new(services),
            console_url,
        };
        monitor.spawn_tasks();

        // The node's other roles start next, and the monitor must not miss their first messages.
        let _ = timeout(
            QUEUES_READY_TIMEOUT,
            queues::wait_until_all_are_read(&monitor.services),
        )
        .await;
        Ok(Some(monitor))
    }

    /// The address of the console.
    pub fn url(&self) -> &str {
        &self.console_url
    }

    /// Starts the background tasks. The node's scope restarts a task that fails.
    fn spawn_tasks(&self) {
        let services = &self.services;
        let scope = &services.node.scope;
        scope.supervise(
            cause!("task-reading-health", "reading health"),
            services,
            queues::read_health_queue,
        );
        scope.supervise(
            cause!("task-keeping-ledger", "keeping the ledger"),
            services,
            queues::read_ledger_queue,
        );
        scope.supervise(
            cause!("task-answering-enquiries", "answering enquiries"),
            services,
            queues::read_enquiries_queue,
        );
        scope.supervise(
            cause!("task-publishing-directory", "publishing the directory"),
            &services.registry,
            publish_updates,
        );
        scope.supervise(
            cause!(
                "task-recovering-directory",
                "recovering a forgotten directory"
            ),
            &services.registry,
            RegistryService::recover_forgotten_directories,
        );
        scope.supervise(
            cause!("task-listing-logins", "listing logins in the directory"),
            services,
            follow_logins,
        );
        scope.supervise(
            cause!("task-following-organisations", "following organisations"),
            &services.settings_editor,
            SettingsEditor::follow_node_owners,
        );

        let console_url = self.console_url.clone();
        scope.supervise(
            cause!("task-judging-alerts", "judging alerts"),
            &services.alerts,
            move |alerts| alerts.evaluate_periodically(console_url.clone()),
        );
        scope.supervise(
            cause!("task-finding-place", "finding its place in the queue"),
            &services.alerts,
            AlertService::send_barriers,
        );
        let checker = ExpectedDataChecker::new(
            services.alerts.clone(),
            services.ledger_writer.ledger().clone(),
        );
        scope.supervise(
            cause!("task-expecting-data", "expecting data"),
            &checker,
            ExpectedDataChecker::run,
        );
        let node = services.node.clone();
        scope.supervise(
            cause!("task-sending-heartbeat", "sending its heartbeat"),
            &services.alerts,
            move |service| send_external_heartbeats(service, node.clone()),
        );
        scope.repeat(
            cause!("task-trimming-ledger", "trimming the ledger"),
            retention::SCHEDULE,
            services,
            retention::delete_expired,
        );
    }
}

/// Keeps the directory's list of logins equal to the accounts.
async fn follow_logins(services: Arc<MonitorServices>) -> Result<()> {
    loop {
        services.registry.refresh_logins().await?;
        services.accounts.wait_for_change().await;
    }
}

#[async_trait]
impl Role for Monitor {
    async fn configure(&self, config: &Config) -> Result<()> {
        self.services.settings_editor.reload(config).await
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let outcome = admin_commands::run(&self.services, command).await;
        for reply in outcome.unwrap_or_else(|refusal| vec![refusal.into()]) {
            replies.send(reply).await?;
        }
        Ok(())
    }

    async fn answer_request(&self, request: &Message) -> Option<Result<Body>> {
        answer_node_request(&self.services.registry, request).await
    }

    async fn report_status(&self, _: &mut Status) -> Result<()> {
        Ok(())
    }
}
