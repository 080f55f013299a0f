//! `towpath join`: enrols a stopped node with a monitor, using the token from `towpath admin
//! invite`.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use towpath_config::{BrokerConfig, Config};
use towpath_wire::InvalidValue;
use towpath_wire::trust::Invitation;

use crate::output::{Output, UsageError};

const MAX_TOKEN_BYTES: u64 = 4096;

pub(crate) async fn join(file: &Path, token: String, out: Output) -> Result<bool> {
    let token = if token == "-" {
        io::read_to_string(io::stdin().take(MAX_TOKEN_BYTES))?
    } else {
        token
    };
    let invitation: Invitation = token
        .parse()
        .map_err(|why: InvalidValue| UsageError(why.to_string()))?;
    let config = Config::load(file)?;
    ensure!(
        config.broker != BrokerConfig::Embedded,
        UsageError("the embedded bus reaches no monitor; set `broker`".into())
    );
    ensure!(
        !crate::client::is_running(&config.state_dir).await?,
        "the node is running; stop it, join, and start it again"
    );
    let organisation = towpath_node::join(&config, &invitation).await?;
    let Invitation { node, monitor, .. } = &invitation;
    let of = if organisation.is_empty() {
        String::new()
    } else {
        format!(" of {organisation}")
    };
    let summary =
        format!("{node}{of} has joined {monitor}. Next: `towpath catalog`, or `towpath run`.");
    out.report(
        &json!({ "node": node, "monitor": monitor, "organisation": organisation }),
        || [summary],
    )
    .map(|()| true)
}
