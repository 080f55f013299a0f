//! Calls the address in the config's `heartbeat` at intervals. An outside service that expects
//! those calls notices when the monitor itself is down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use towpath_config::SecretText;
use towpath_node::Node;
use towpath_runtime::{Periodic, time};

use crate::service::AlertService;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The task that makes the calls. Its schedule starts anew whenever a reload changes `heartbeat`.
pub async fn send_external_heartbeats(alerts: Arc<AlertService>, node: Arc<Node>) -> Result<()> {
    loop {
        let heartbeat = alerts.settings().monitor_config.heartbeat.clone();
        let changed = alerts.wait_for_settings(|new| new.monitor_config.heartbeat != heartbeat);
        let Some((url, interval)) = heartbeat.clone() else {
            changed.await;
            continue;
        };
        let caller = HeartbeatCaller {
            alerts: alerts.clone(),
            node: node.clone(),
            url,
        };
        tokio::select! {
            outcome = Periodic::every(interval).run(move || caller.clone().call()) => return outcome,
            () = changed => {}
        }
    }
}

#[derive(Clone)]
struct HeartbeatCaller {
    alerts: Arc<AlertService>,
    node: Arc<Node>,
    url: SecretText,
}

impl HeartbeatCaller {
    /// Makes no call while alerts are not being evaluated, so that the outside service notices that
    /// failure too.
    async fn call(self) -> Result<()> {
        if !self.alerts.is_alive().await {
            return Ok(());
        }
        let url = self.url.reveal();
        let client = self.node.clients.for_url(url, None)?;
        let request = client.get(url).timeout(time::real(REQUEST_TIMEOUT));
        // The address is a secret, so it is kept out of the error.
        let response = request.send().await.map_err(|error| error.without_url())?;
        let status = response.status();
        ensure!(
            status.is_success(),
            "the address in `heartbeat` answered {status}"
        );
        Ok(())
    }
}
