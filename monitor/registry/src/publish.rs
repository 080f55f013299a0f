//! Sends each new directory to all nodes, and has the nodes whose grants have changed register
//! again. A node gets its grants in the answer to its registration.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::timeout;
use towpath_wire::{Body, Message};

use crate::service::RegistryService;

/// After a start, the members have this long to show a directory that the monitor has forgotten.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The task that publishes after each commit. A publish that a lost connection interrupts is
/// repeated.
pub async fn publish_updates(service: Arc<RegistryService>) -> Result<()> {
    let node = &service.node;
    let messenger = &node.messenger;
    node.until_answering().await;
    if !service.startup.is_over() {
        collect_registrations(&service).await?;
    }
    let mut published_version = 0;
    loop {
        messenger.bus().connected().await;
        let trust = node.trust.view();
        let to_notify = service.notifications.take();
        if to_notify.contains(&node.name) {
            node.trust.directory.registration_due.notify_one();
        }

        let frame = |to, body| messenger.frame(&Message::new(node.name.clone(), to, body));
        let mut frames = Vec::new();
        if let Some(signed) = &trust.signed
            && trust.directory.version > published_version
        {
            frames.push(frame(None, Body::Directory(signed.clone()))?);
        }
        for name in &to_notify {
            frames.push(frame(Some(name.clone()), Body::Barrier)?);
        }
        if let Err(error) = messenger.bus().publish(&frames).await {
            service.notifications.add(to_notify);
            messenger.unless_disconnected(error.into()).await?;
            continue;
        }
        published_version = trust.directory.version;
        service.notifications.wait_for_commit().await;
    }
}

/// Requests a registration from every node, and ends the startup wait when all members have
/// answered or the time is up.
async fn collect_registrations(service: &RegistryService) -> Result<()> {
    let messenger = &service.node.messenger;
    while let Err(error) = messenger.announce([Body::Barrier]).await {
        // One queue that refuses the request must not hold up the directory and the ledger.
        if messenger.unless_disconnected(error).await.is_err() {
            break;
        }
        messenger.bus().connected().await;
    }
    let _ = timeout(STARTUP_WAIT_TIMEOUT, service.startup.wait()).await;
    service.startup.end();
    service.enrol_monitor().await?;
    // Registrations were not applied during the wait, so every member must register once more.
    let registry = service.snapshot();
    service
        .notifications
        .add(registry.members().map(|(name, _)| name.clone()));
    Ok(())
}
