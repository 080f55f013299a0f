//! `towpath backup`: copies the node's state into a new folder. It reads only the state folder, so
//! the node need not be running.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use towpath_config::{Config, ConfigMistakes};
use towpath_node::backup::{BadBackupTarget, take};

use crate::output::{Output, UsageError, count};

pub(crate) async fn backup(file: &Path, dir: &Path, out: Output) -> Result<bool> {
    let config = Config::load(file).or_else(ConfigMistakes::ignore_unset_variables)?;
    let spools = [
        towpath_producer::HELD_FILES,
        towpath_mailbox::SPOOLED_LETTERS,
    ];
    let backup = match take(&config, dir, &spools).await {
        Err(error) if error.is::<BadBackupTarget>() => {
            return Err(UsageError(error.to_string()).into());
        }
        result => result?,
    };
    let files = count(backup.files, "file");
    let bytes = ByteSize(backup.bytes);
    let mut lines = vec![format!(
        "the state of {} is in {}: {files}, {bytes}",
        config.node, backup.path
    )];
    lines.extend(backup.notes.iter().map(|note| format!("! {note}")));
    out.report(&backup, || lines)?;
    Ok(true)
}
