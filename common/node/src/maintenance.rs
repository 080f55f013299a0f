//! The scheduled work that every node does for itself, whatever its roles.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use towpath_messaging::outbox;
use towpath_runtime::Periodic;
use towpath_runtime::time::{sleep, timeout};
use towpath_store::Store;
use towpath_wire::{Cause, cause};

use crate::arrivals;
use crate::node::Node;

const EVERY_MINUTE: Periodic = Periodic::every(Duration::from_secs(60));
const SAVING_SERIALS: Periodic = Periodic::every(Duration::from_secs(5)).delayed();
const SELF_CHECK: Periodic = Periodic::every(Duration::from_secs(15));
/// How long the state's writer may take to finish what it has been given.
const STATE_TIMEOUT: Duration = Duration::from_secs(60);
/// After a start, the broker needs a moment to drop the node's previous connection.
const NAME_CHECK_DELAY: Duration = Duration::from_secs(2);

pub(crate) fn start(node: &Arc<Node>) {
    let scope = &node.scope;
    let task = cause!("task-trimming-outbox", "trimming its outbox");
    scope.repeat(task, EVERY_MINUTE, &node.store, outbox::trim);
    let task = cause!("task-forgetting-arrivals", "forgetting old arrivals");
    scope.repeat(task, Periodic::DAILY, &node.store, arrivals::forget_old);
    let task = cause!("task-trimming-log", "trimming the log");
    scope.repeat(task, Periodic::HOURLY.delayed(), node, trim_log);
    let task = cause!("task-compacting-state", "compacting the state");
    scope.repeat(task, EVERY_MINUTE, &node.store, async |store| {
        store.compact().await
    });
    let task = cause!("task-writing-state", "writing to the state folder");
    scope.repeat(task, SELF_CHECK, &node.store, check_state_writer);
    scope.supervise(
        cause!("task-using-name", "using its name"),
        node,
        async |node| {
            sleep(NAME_CHECK_DELAY).await;
            SELF_CHECK
                .run(move || check_name_is_unique(node.clone()))
                .await
        },
    );
}

/// Only a node that has joined a monitor checks signatures, and so has serials to save.
pub(crate) fn keep_saving_serials(node: &Node) {
    if node.trust.monitor().is_some() {
        let task = cause!("task-saving-serials", "noting which messages it has had");
        node.scope
            .repeat(task, SAVING_SERIALS, &node.trust, async |trust| {
                trust.save_serials().await
            });
    }
}

async fn trim_log(node: Arc<Node>) -> Result<()> {
    node.log
        .trim()
        .with_context(|| cause!("cannot-remove-logs", "cannot remove old log files"))
}

/// Every task waits for the state's one writer, and none of them can give up on a commit. So if that
/// writer hangs, only this check reports it.
async fn check_state_writer(store: Store) -> Result<()> {
    timeout(STATE_TIMEOUT, store.wait_for_commits())
        .await
        .ok()
        .with_context(|| {
            cause!(
                "state-stalled",
                "it has taken nothing for {seconds} s; check its disk",
                seconds = STATE_TIMEOUT.as_secs()
            )
        })?
}

/// Two nodes with one name would take each other's messages.
async fn check_name_is_unique(node: Arc<Node>) -> Result<()> {
    let others = node.messenger.nodes_with_same_name().await;
    let meanwhile = if node.messenger.has_claimed_name() {
        Cause::default()
    } else {
        cause!("namesake-idles", ". This one does nothing meanwhile")
    };
    ensure!(
        others == 0,
        cause!(
            "namesake",
            "another node on this broker is named {node} too; give each its own `node`{meanwhile}",
            node = node.name,
            meanwhile
        )
    );
    Ok(())
}
