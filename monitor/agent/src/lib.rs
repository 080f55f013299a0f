//! The role that every node plays for the monitor: it samples the machine, probes the broker,
//! reports how the node is doing, and registers it in the directory.

mod host;
mod limits;
mod probe;
mod process;
mod register;
mod report;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::{Config, Health, Subscription};
use towpath_node::{Fleet, Node, Role, commands::Replies};
use towpath_pager::Pager;
use towpath_wire::{
    Body, Message, cause,
    command::{Command, Reply},
    jitter,
    log::Log,
    status::Status,
    trust::Registration,
};

pub use limits::check_registration;
use probe::BrokerProber;
use register::Registrar;
pub use register::catalogue;
use report::{HealthReporter, LastReport};

pub struct Agent {
    node: Arc<Node>,
    pager: Pager,
    last_report: Arc<LastReport>,
    /// It has one member, whose tasks start afresh when their settings change.
    tasks: Fleet<(Health, Vec<Subscription>), ()>,
    registrar: Fleet<(Registration, Vec<towpath_config::ChannelName>), Registrar>,
}

impl Agent {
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
            tasks: Fleet::new(&node.scope),
            registrar: Fleet::new(&node.scope),
        })
    }
}

/// A line may quote rows. So it is sealed for the node's monitor, or else goes only to the monitors that the config names.
async fn forward_warnings(node: Arc<Node>) -> Result<()> {
    loop {
        let log = Body::Log(Log {
            lines: node.log.complaints().await,
        });
        let addressees = match node.trust.monitor() {
            Some(_) => vec![None],
            None => node.trust.commanders().into_iter().map(Some).collect(),
        };
        for to in addressees {
            while node.post.send(to.clone(), log.clone()).await.is_err() {
                tokio::time::sleep(jitter(Duration::from_secs(1))).await;
                node.post.bus().connected().await;
            }
        }
    }
}

#[async_trait]
impl Role for Agent {
    async fn configure(&self, config: &Config) -> Result<()> {
        let desired = [(
            String::new(),
            (config.health.clone(), config.subscriptions.clone()),
        )];
        let start = |(settings, subscriptions): (Health, _), scope: towpath_node::Scope| {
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
        self.tasks.reconcile(desired.into(), start).await?;

        let desired = [(
            String::new(),
            (
                register::registration_of(config),
                config.health.notify.clone(),
            ),
        )];
        let start = |(registration, notify), scope: towpath_node::Scope| {
            let registrar = Registrar {
                node: self.node.clone(),
                pager: self.pager.clone(),
                registration,
                notify,
                in_use: Arc::default(),
                missing_keys: Arc::default(),
            };
            scope.supervise(
                cause!("task-registering", "registering with the monitor"),
                &registrar,
                Registrar::run,
            );
            std::future::ready(Ok(Arc::new(registrar)))
        };
        self.registrar.reconcile(desired.into(), start).await
    }

    async fn answer(&self, request: &Message) -> Option<Result<Body>> {
        (request.body == Body::Refresh).then(|| {
            self.last_report.resend_requested.store(true, Relaxed);
            Ok(Body::Refresh)
        })
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        status.problems.extend(
            self.registrar
                .members()
                .iter()
                .flat_map(|registrar| registrar.problems()),
        );
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        if let Command::Catalogue(search) = command {
            for entry in catalogue(&self.node, search.clone()).await? {
                replies.send(Reply::Entry(entry.into())).await?;
            }
        }
        Ok(())
    }
}
