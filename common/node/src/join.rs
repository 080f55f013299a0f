//! Enrols a node with a monitor.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use towpath_config::Config;
use towpath_wire::{
    Body,
    trust::{Invitation, JoinRequest},
};

use crate::{Identity, Node, RequestError, crash, log::NodeLog};

/// Returns the node's organisation. Until the monitor has answered, any keys that the node had stay its own.
pub async fn join(config: &Config, invitation: &Invitation) -> Result<String> {
    let Invitation {
        node: invited,
        monitor,
        secret,
        ..
    } = invitation;
    ensure!(
        *invited == config.node,
        "the token is for the node {invited}, and this one is {}; ask for its own",
        config.node
    );
    ensure!(
        config.monitor.is_none(),
        "a monitor joins no other; remove [monitor] from the config"
    );
    let node = Node::open_as(config, NodeLog::new(config, None), Some(invitation)).await?;
    let request = JoinRequest {
        keys: node.trust.keys().context("it has no keys")?.public(),
        secret: secret.clone(),
    };
    let answer = node
        .messenger
        .request(monitor, Body::Join(request), Duration::from_secs(20))
        .await;
    let directory = match answer {
        Ok(Body::Directory(directory)) => directory,
        Ok(_) => bail!("{monitor} gave an answer that this release cannot read"),
        Err(error @ RequestError::NoAnswer(_)) => {
            bail!("{error}, and that the token is whole and from there")
        }
        Err(error) => bail!(error),
    };
    node.trust.adopt(directory).await?;
    crash::point("enrolled");
    Identity::confirm(&config.state_dir)?;
    node.scope.stop().await;
    Ok(node
        .trust
        .view()
        .directory
        .members
        .get(invited)
        .map(|own| own.organisation.clone())
        .unwrap_or_default())
}
