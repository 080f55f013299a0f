//! Calls the address in the config's `heartbeat` at intervals. An outside service that expects
//! those calls notices when the monitor itself is down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use towpath_node::Node;
use towpath_runtime::time::sleep;

use super::service::AlertService;

/// How often the settings are checked while they have no `heartbeat`.
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The task that makes the calls. It makes none while alerts are not being evaluated, so that the
/// outside service notices that failure too.
pub(crate) async fn send_external_heartbeats(
    alerts: Arc<AlertService>,
    node: Arc<Node>,
) -> Result<()> {
    loop {
        let Some((url, interval)) = alerts.settings().monitor_config.heartbeat.clone() else {
            sleep(SETTINGS_POLL_INTERVAL).await;
            continue;
        };
        if alerts.is_alive().await {
            let client = node.clients.for_url(url.reveal(), None)?;
            let request = client.get(url.reveal()).timeout(REQUEST_TIMEOUT);
            // The address is a secret, so it is kept out of the error.
            let status = request
                .send()
                .await
                .map_err(|error| error.without_url())?
                .status();
            ensure!(
                status.is_success(),
                "the address in `heartbeat` answered {status}"
            );
        }
        sleep(interval).await;
    }
}
