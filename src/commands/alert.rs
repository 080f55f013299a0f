//! `towpath alert test`: sends a test page by a channel.

use std::path::Path;

use anyhow::Result;
use towpath_config::Config;
use towpath_wire::command::{ChannelTestResult, Command, CommandReply};

use crate::cli::AlertCommand;
use crate::client;
use crate::output::{Output, UsageError};

/// If the node is running, it sends the page, since only it has the secrets from its environment
/// and the channels from the console.
pub(crate) async fn alert(file: &Path, command: AlertCommand, out: Output) -> Result<bool> {
    let AlertCommand::Test { channel, to } = command;
    let (state_dir, _) = client::locate(file)?;
    let results = if client::is_running(&state_dir).await? {
        let command = Command::TestChannel {
            channel: channel.to_string(),
            to,
        };
        let pick = |reply| match reply {
            CommandReply::ChannelTested(tested) => Some(tested),
            _ => None,
        };
        client::collect(file, command, pick).await?
    } else {
        let config = Config::load(file)?;
        let results = towpath_pager::test_without_node(&config, &channel, &to).await?;
        results.map_err(|why| UsageError(why.into()))?
    };
    let describe = |ChannelTestResult { to, error }: &ChannelTestResult| {
        let whom = match to {
            Some(to) => format!("{channel} to {to}"),
            None => channel.to_string(),
        };
        match error {
            Some(error) => format!("FAILED  {whom}: {error}"),
            None => format!("ok      {whom}: the provider took it"),
        }
    };
    out.report(&results, || results.iter().map(describe))?;
    Ok(results.iter().all(|tested| tested.error.is_none()))
}
