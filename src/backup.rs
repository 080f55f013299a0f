//! `towpath backup`. It reads the state folder alone, so the node need not run.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use towpath_config::{Config, Mistakes};
use towpath_node::backup::{Misplaced, take};

use crate::output::{Output, UsageError, count};

pub(crate) async fn backup(file: &Path, dir: &Path, out: Output) -> Result<bool> {
    let config = Config::load(file).or_else(Mistakes::overlook_unset_variables)?;
    let made = take(
        &config,
        dir,
        &[
            towpath_producer::HELD_FILES,
            towpath_mailbox::SPOOLED_LETTERS,
        ],
    )
    .await;
    let made = made.map_err(|error| match error.is::<Misplaced>() {
        true => UsageError(error.to_string()).into(),
        false => error,
    })?;
    let (files, bytes) = (count(made.files, "file"), ByteSize(made.bytes));
    let said = format!(
        "the state of {} is in {}: {files}, {bytes}",
        config.node, made.path
    );
    out.report(&made, || {
        [said]
            .into_iter()
            .chain(made.notes.iter().map(|note| format!("! {note}")))
    })?;
    Ok(true)
}
