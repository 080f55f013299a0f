//! `towpath join`: enrols a node with a monitor, by the token of an invitation.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use towpath_config::Config;
use towpath_messaging::{Identity, RequestError};
use towpath_runtime::crash;
use towpath_runtime::log::NodeLog;
use towpath_wire::Body;
use towpath_wire::trust::{Invitation, JoinRequest};

use crate::node::Node;

const JOIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the organisation that the node now belongs to. Until the monitor has answered, any keys
/// that the node had stay its own.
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

    let node = Node::open_with(config, NodeLog::new(config, None), Some(invitation)).await?;
    let keys = node.trust.keys().context("it has no keys")?.public();
    let request = Body::Join(JoinRequest {
        keys,
        secret: secret.clone(),
    });
    let directory = match node.messenger.request(monitor, request, JOIN_TIMEOUT).await {
        Ok(Body::Directory(directory)) => directory,
        Ok(_) => bail!("{monitor} gave an answer that this release cannot read"),
        Err(error @ RequestError::NoAnswer(_)) => {
            bail!("{error}, and that the token is whole and from there")
        }
        Err(error) => bail!(error),
    };
    node.trust.directory.adopt(directory).await?;
    crash::point("enrolled");
    Identity::confirm(&config.state_dir)?;
    node.scope.stop().await;

    let view = node.trust.view();
    let own = view.directory.members.get(invited);
    Ok(own.map(|own| own.organisation.clone()).unwrap_or_default())
}
