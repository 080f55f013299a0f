//! The life of a node: start the roles, serve, reload, stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join;
use towpath_config::Config;
use towpath_messaging::{follow_directory, outbox, serve_requests};
use towpath_platform::signals::{ReloadSignal, StopSignal};
use towpath_runtime::time::timeout;
use towpath_runtime::{supervisor, watch_for_stalls};
use towpath_wire::cause;

use crate::node::Node;
use crate::role::Role;
use crate::roles::RunningNode;
use crate::{commands, maintenance};

// A stop is as safe as a crash, so each of its steps may be cut short.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const SAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the roles until a stop signal comes. A reload signal makes the node read its config file again.
pub async fn run(node: Arc<Node>, config: Config, roles: Vec<Box<dyn Role>>) -> Result<()> {
    let mut reload_signal = ReloadSignal::listen()?;
    let mut stop_signal = StopSignal::listen()?;
    let running = RunningNode::new(node.clone(), roles, config);
    start(&running).await?;

    // A reload may wait for a disk that hangs, and must not keep the node from stopping.
    let reloading = async {
        loop {
            reload_signal.received().await;
            running.reload().await;
        }
    };
    tokio::select! {
        () = reloading => {}
        () = stop_signal.received() => {}
    }
    stop(&node).await;
    Ok(())
}

async fn start(running: &Arc<RunningNode>) -> Result<()> {
    let node = &running.node;
    let scope = &node.scope;
    let task = cause!("task-following-directory", "following the directory");
    scope.supervise(task, &node.messenger, follow_directory);
    maintenance::keep_saving_serials(node);
    scope.spawn(watch_for_stalls());
    running.configure(&running.first_config).await?;

    // Commands and requests are served only now, when every role can answer them.
    commands::serve(running)?;
    serve_requests(&node.messenger, scope, running.clone());
    scope.supervise(
        cause!("task-sending-outbox", "sending its outbox"),
        node,
        |node| outbox::publish(node.outbox.clone(), node.messenger.clone()),
    );
    maintenance::start(node);
    tracing::info!("node {} is running", node.name);

    // The node counts as alive while its tasks run and its state answers. An error is an answer too,
    // since a restart would not help a full disk.
    let store = node.store.clone();
    scope.spawn(async move {
        supervisor::report_liveness(|| async { _ = store.wait_for_commits().await }).await
    });
    Ok(())
}

async fn stop(node: &Node) {
    tracing::info!("stopping");
    supervisor::report_stopping();
    let _ = timeout(
        FLUSH_TIMEOUT,
        join(node.messenger.flush(), node.outbox.flush()),
    )
    .await;
    let _ = timeout(STOP_TIMEOUT, node.scope.stop()).await;
    let _ = timeout(
        SAVE_TIMEOUT,
        join(node.trust.save_serials(), node.outbox.save_published()),
    )
    .await;
}
