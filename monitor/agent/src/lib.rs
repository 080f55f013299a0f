//! The agent is the role that every node plays for the monitor. It samples the machine, probes the
//! broker, reports the node's health, and registers the node in the directory.
//!
//! # Invariants
//!
//! - The agent can page without the broker or the monitor, so a node reports a broker outage
//!   itself.
//! - Text that may quote a user's rows goes only to monitors that the node trusts.
//!
//! # Where to start
//!
//! [`Agent`] starts these tasks, and restarts them when their settings change.
//!
//! | Module | Does |
//! | --- | --- |
//! | `report` | sends health reports, which `health` builds |
//! | `host`, `process` | sample the machine and its watched processes |
//! | `probe` | sends heartbeats, and records and pages about broker outages |
//! | `register` | registers with the monitor; `registration` builds the message |
//! | `catalogue`, `request` | search the monitor's catalogue, and send it requests |
//! | `warnings` | forwards the log's warnings and errors |

mod catalogue;
mod health;
mod host;
mod probe;
mod process;
mod register;
mod registration;
mod report;
mod request;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
pub use catalogue::search_catalogue;
use probe::BrokerProber;
use register::Registrar;
pub use registration::check_registration;
use registration::registration_of;
use report::{HealthReporter, LastReport};
use towpath_config::{ChannelName, Config, HealthConfig, SubscriptionConfig};
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_pager::Pager;
use towpath_runtime::Reconciler;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::status::Status;
use towpath_wire::trust::NodeRegistration;
use towpath_wire::{Body, Message, cause};
use warnings::forward_warnings;

/// The role that reports on its node to the monitor.
pub struct Agent {
    node: Arc<Node>,
    pager: Pager,
    last_report: Arc<LastReport>,
    /// The tasks that probe, sample and report. Like `registrar`, they start afresh whenever their
    /// settings change.
    health_tasks: Reconciler<(HealthConfig, Vec<SubscriptionConfig>), ()>,
    registrar: Reconciler<(NodeRegistration, Vec<ChannelName>), Registrar>,
}

impl Agent {
    /// Migrates the agent's tables, and starts to forward warnings. The other tasks start when the
    /// role is configured.
    pub async fn open(node: &Arc<Node>, pager: &Pager) -> Result<Self> {
        let migrations = [
            include_str!("../migrations/1_outages.sql"),
            include_str!("../migrations/2_cause_codes.sql"),
        ];
        node.store.migrate("agent", &migrations).await?;
        node.scope.supervise(
            cause!("task-sending-warnings", "sending warnings to the monitor"),
            node,
            forward_warnings,
        );
        Ok(Self {
            node: node.clone(),
            pager: pager.clone(),
            last_report: Arc::default(),
            health_tasks: Reconciler::new(&node.scope),
            registrar: Reconciler::new(&node.scope),
        })
    }

    async fn reconcile_health_tasks(&self, config: &Config) -> Result<()> {
        let desired = [(
            String::new(),
            (config.health.clone(), config.subscriptions.clone()),
        )];
        let start = |(settings, subscriptions): (HealthConfig, _),
                     scope: towpath_runtime::Scope| {
            let prober = BrokerProber {
                node: self.node.clone(),
                pager: self.pager.clone(),
                settings: settings.clone(),
                last_report: self.last_report.clone(),
            };
            let reporter =
                HealthReporter::new(&self.node, &self.last_report, settings, subscriptions);
            scope.supervise(
                cause!("task-probing-broker", "probing the broker"),
                &prober,
                BrokerProber::run,
            );
            scope.supervise(
                cause!("task-sampling", "sampling the machine"),
                &reporter,
                HealthReporter::sample,
            );
            scope.supervise(
                cause!("task-reporting-health", "reporting health"),
                &reporter,
                HealthReporter::report,
            );
            std::future::ready(Ok(Arc::new(())))
        };
        self.health_tasks.reconcile(desired.into(), start).await
    }

    async fn reconcile_registrar(&self, config: &Config) -> Result<()> {
        let desired = [(
            String::new(),
            (registration_of(config), config.health.notify.clone()),
        )];
        let start = |(registration, notify), scope: towpath_runtime::Scope| {
            let registrar = Registrar::new(&self.node, &self.pager, registration, notify);
            scope.supervise(
                cause!("task-registering", "registering with the monitor"),
                &registrar,
                Registrar::run,
            );
            std::future::ready(Ok(Arc::new(registrar)))
        };
        self.registrar.reconcile(desired.into(), start).await
    }
}

#[async_trait]
impl Role for Agent {
    async fn configure(&self, config: &Config) -> Result<()> {
        self.reconcile_health_tasks(config).await?;
        self.reconcile_registrar(config).await
    }

    /// A monitor sends `Refresh` when it lacks this node's latest report.
    async fn answer_request(&self, request: &Message) -> Option<Result<Body>> {
        if request.body != Body::HealthRequest {
            return None;
        }
        self.last_report.resend_requested.store(true, Relaxed);
        Some(Ok(Body::HealthRequest))
    }

    async fn report_status(&self, status: &mut Status) -> Result<()> {
        for registrar in self.registrar.members() {
            status.problems.extend(registrar.problems());
        }
        Ok(())
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        if let Command::Catalogue(search) = command {
            for entry in search_catalogue(&self.node, search.clone()).await? {
                replies
                    .send(CommandReply::CatalogueEntry(entry.into()))
                    .await?;
            }
        }
        Ok(())
    }
}
