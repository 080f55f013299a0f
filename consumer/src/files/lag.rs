//! The age of the oldest change that has not arrived, whether it is held up here or at the source.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use towpath_store::{Backlog, now};
use towpath_wire::{Cause, Overdue, cause};

use super::FileFeed;

/// What the producer last said that this feed has not been told of.
#[derive(Clone)]
pub(super) struct OverdueChange {
    pub(super) change: Overdue,
    pub(super) heard_at: Instant,
}

#[derive(Default)]
pub(super) struct FileLag {
    pub(super) seconds: u64,
    /// Name the file that has been waited for a minute: at the source, and here.
    pub(super) at_source: Option<Cause>,
    pub(super) here: Option<Cause>,
}

impl FileFeed {
    pub(super) async fn lag(
        &self,
        backlog: &Backlog,
        untold: Option<&OverdueChange>,
    ) -> Result<FileLag> {
        let long = Overdue::LONG.as_secs();
        let mut lag = FileLag::default();
        if let Some(oldest) = backlog.oldest {
            let known_for = Duration::from_millis((now() - oldest).max(0) as u64);
            lag.seconds = self.session.age_of_change(known_for).as_secs();
        }
        if lag.seconds >= long {
            let download = self.downloads.oldest().await?.map(|job| {
                (
                    job,
                    cause!(
                        "waits-to-be-saved",
                        "to be saved; if nothing else is wrong, see its link and `bandwidth`"
                    ),
                )
            });
            let call = self.hook_calls.oldest().await?.map(|job| {
                (
                    job,
                    cause!("waits-for-hook", "for `on_saved`; see that it keeps up"),
                )
            });
            let oldest = download.into_iter().chain(call).min();
            lag.here = oldest.map(|((_, path), why)| {
                cause!(
                    "file-has-waited",
                    "{path} has waited {seconds} s {what}",
                    path,
                    seconds = lag.seconds,
                    what = why
                )
            });
        }
        if let Some(OverdueChange { change, heard_at }) = untold {
            let seconds = change.seconds.saturating_add(heard_at.elapsed().as_secs());
            let remedy = match change.is_growing {
                true => cause!(
                    "advice-growing",
                    "set `growing = true` to save it as it grows, or add it to `exclude`"
                ),
                false => cause!("advice-status-there", "see `towpath status` there"),
            };
            let said = cause!(
                "file-is",
                "{path} {why}",
                path = change.what.shortened(300),
                why = change.why.shortened(100)
            );
            lag.at_source = (seconds >= long).then(|| {
                let said = said.on_one_line();
                cause!(
                    "overdue-at-source",
                    "at {node}, {what}, and has been waited for {seconds} s; {remedy}",
                    node = self.share.source,
                    what = said,
                    seconds,
                    remedy
                )
            });
            lag.seconds = lag.seconds.max(seconds);
        }
        Ok(lag)
    }
}
