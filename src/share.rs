//! `towpath accept` and `towpath forget`: an operator's word on a share.

use std::path::Path;

use anyhow::Result;
use towpath_wire::{Name, ShareId, command::Command};

use crate::{client::change, output::Output};

pub(crate) async fn accept(file: &Path, share: Name, out: Output) -> Result<bool> {
    let describe = |changed| match changed {
        0 => format!("{share} has its own folder already"),
        _ => format!("{share} goes on with the folder as it is now"),
    };
    change(file, Command::Accept { share: share.clone() }, out, describe).await
}

pub(crate) async fn forget(file: &Path, share: ShareId, group: Option<Name>, out: Output) -> Result<bool> {
    let said = match &group {
        Some(group) => format!("group {group} is forgotten; a member that comes founds it anew"),
        None => format!(
            "{share} is no longer expected; its files stay, and it is followed again if it comes back"
        ),
    };
    change(file, Command::Forget { share, group }, out, |_| said.clone()).await
}
