//! Forwards the warnings and errors in the node's log to the monitor.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_node::Node;
use towpath_runtime::jitter;
use towpath_wire::Body;
use towpath_wire::log::LogBatch;

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Runs forever, and retries each message until the broker takes it.
///
/// A log line may quote a user's rows. So a node that has joined a monitor seals the lines for that
/// monitor, and any other node sends them only to the monitors that its config names.
pub(crate) async fn forward_warnings(node: Arc<Node>) -> Result<()> {
    loop {
        let lines = node.log.next_warnings().await;
        let log = Body::Log(LogBatch { lines });
        let recipients = match node.trust.monitor() {
            Some(_) => vec![None],
            None => node.trust.commanders().into_iter().map(Some).collect(),
        };
        for to in recipients {
            while node.messenger.send(to.clone(), log.clone()).await.is_err() {
                towpath_runtime::time::sleep(jitter(RETRY_DELAY)).await;
                node.messenger.bus().connected().await;
            }
        }
    }
}
