//! `towpath run`: the roles, wired to a node.

use std::io::{self, IsTerminal};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use towpath_config::Config;
use towpath_consumer::Consumer;
use towpath_node::Node;
use towpath_producer::Producer;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{output::Mistaken, progress::FirstSync};

pub(crate) async fn run(config: Config) -> Result<bool> {
    let first_sync = FirstSync::default();
    start_log(&first_sync)?;
    // Each download holds a few descriptors, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum.or(files.current), ..files });

    let node = Node::open(&config).await?;
    if io::stderr().is_terminal() {
        node.scope.spawn(first_sync.show(config.state_dir.clone()));
    }
    let (producer, consumer) = (Producer::open(&node).await?, Consumer::open(&node).await?);
    node.run(config, vec![Box::new(producer), Box::new(consumer)]).await.map(|()| true)
}

/// Only Towpath's own lines are let through, since a library's may hold a URL with its password.
fn start_log(first_sync: &FirstSync) -> Result<()> {
    let level = std::env::var("TOWPATH_LOG").map_or(Ok(Level::INFO), |level| level.parse());
    let level = level.map_err(|_| Mistaken("TOWPATH_LOG is one of error, warn, info and debug".into()))?;
    let first_sync = first_sync.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(move || first_sync.clone());
    Ok(tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("towpath", level))
        .try_init()?)
}
