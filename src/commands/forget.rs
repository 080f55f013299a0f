//! `towpath forget`: stops expecting a share that a wildcard subscription has found, or drops a
//! share's group of subscribers.

use std::path::Path;

use anyhow::Result;
use towpath_wire::command::Command;
use towpath_wire::{Name, ShareId};

use crate::client::change;
use crate::output::Output;

pub(crate) async fn forget(
    file: &Path,
    share: ShareId,
    group: Option<Name>,
    out: Output,
) -> Result<bool> {
    let summary = match &group {
        Some(group) => format!("group {group} is forgotten; a member that comes founds it anew"),
        None => format!(
            "{share} is no longer expected; its files stay, and it is followed again if it comes back"
        ),
    };
    change(file, Command::Forget { share, group }, out, |_| {
        summary.clone()
    })
    .await
}
