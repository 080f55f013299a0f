//! `towpath run`: starts a node with all its roles. This is the one place that knows every role.

use std::io::{self, IsTerminal};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use towpath_agent::Agent;
use towpath_config::Config;
use towpath_consumer::Consumer;
use towpath_mailbox::MailRole;
use towpath_monitor::Monitor;
use towpath_node::{Node, Role};
use towpath_pager::Pager;
use towpath_platform::process::raise_open_files_limit;
use towpath_producer::Producer;
use towpath_runtime::log::NodeLog;
use tracing_subscriber::prelude::*;

use crate::output::UsageError;
use crate::progress::FirstSyncProgress;

/// Runs the node until it is stopped. `on_open` is called during the start, with the console's URL
/// if the node is a monitor.
pub(crate) async fn run(
    config: Config,
    on_open: impl FnOnce(Option<&str>) -> Result<()>,
) -> Result<bool> {
    let first_sync = FirstSyncProgress::default();
    let log = start_log(&config, &first_sync)?;
    // Each download holds a few descriptors, and the usual soft limit is only 1,024.
    raise_open_files_limit();

    let node = Node::open(&config, log).await?;
    if io::stderr().is_terminal() {
        node.scope.spawn(first_sync.show(config.state_dir.clone()));
    }
    let pager = Pager::open(&node, &config).await?;
    let monitor = Monitor::start(&node, &pager, &config).await?;
    // The pager starts after the monitor, which gives it the channels that were set up in the
    // console.
    pager.start(&node);
    on_open(monitor.as_ref().map(Monitor::url))?;
    let mut roles: Vec<Box<dyn Role>> = vec![
        Box::new(Producer::open(&node).await?),
        Box::new(Consumer::open(&node).await?),
        Box::new(MailRole::open(&node).await?),
        Box::new(pager.clone()),
        Box::new(Agent::open(&node, &pager).await?),
    ];
    roles.extend(monitor.map(|monitor| Box::new(monitor) as _));
    towpath_node::run(node, config, roles).await.map(|()| true)
}

/// `towpath run --supervise`: runs the node as a child process, and starts it again whenever it
/// ends, or shows no sign of life for `hang_after`.
pub(crate) async fn supervise(config: Config, hang_after: Duration) -> Result<bool> {
    start_log(&config, &FirstSyncProgress::default())?;
    // The program is started by its path, so that a restart picks up a new release.
    let mut node = Command::new(std::env::current_exe()?);
    node.arg("run").arg("--config").arg(&config.file);
    towpath_runtime::supervisor::supervise(node, hang_after).await
}

/// Sends log lines and panics to standard error and to the node's log. `TOWPATH_LOG` overrides the
/// config's level.
fn start_log(config: &Config, first_sync: &FirstSyncProgress) -> Result<NodeLog> {
    let level = std::env::var("TOWPATH_LOG")
        .ok()
        .map(|level| level.parse())
        .transpose();
    let log = NodeLog::new(
        config,
        level.map_err(|why| UsageError(format!("TOWPATH_LOG: {why}")))?,
    );
    let first_sync = first_sync.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(move || first_sync.clone());
    tracing_subscriber::registry()
        .with(lines)
        .with(log.clone())
        .try_init()?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("a bug: {panic}")));
    Ok(log)
}
