//! `towpath alert`.

use std::path::Path;

use anyhow::Result;
use towpath_config::Config;
use towpath_wire::command::{Command, Reply, Tested};

use crate::{
    cli::AlertCommand,
    client,
    output::{Output, UsageError},
};

/// A running node sends it, since it has the secrets and the console's channels.
pub(crate) async fn alert(
    file: &Path,
    AlertCommand::Test { channel, to }: AlertCommand,
    out: Output,
) -> Result<bool> {
    let results = if client::is_running(&client::locate(file)?.0).await? {
        let pick = |reply| {
            if let Reply::Tested(tested) = reply {
                Some(tested)
            } else {
                None
            }
        };
        client::collect(
            file,
            Command::TestChannel {
                channel: channel.to_string(),
                to,
            },
            pick,
        )
        .await?
    } else {
        towpath_pager::test_alone(&Config::load(file)?, &channel, &to)
            .await?
            .map_err(|why| UsageError(why.into()))?
    };
    let describe = |Tested { to, error }: &Tested| {
        let whom = to
            .as_ref()
            .map_or(channel.to_string(), |to| format!("{channel} to {to}"));
        error
            .as_ref()
            .map_or(format!("ok      {whom}: the provider took it"), |error| {
                format!("FAILED  {whom}: {error}")
            })
    };
    out.report(&results, || results.iter().map(describe))?;
    Ok(results.iter().all(|tested| tested.error.is_none()))
}
