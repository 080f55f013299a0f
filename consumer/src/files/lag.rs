//! Computes a feed's lag: the age of the oldest change that has not arrived, whether it is held up
//! here or at the source.

use std::time::Duration;

use anyhow::Result;
use towpath_store::{JobBacklog, now};
use towpath_wire::{Cause, Name, OverdueItem, cause};

use super::view::OverdueChange;
use crate::feed::session::ProducerSession;
use crate::state::file_state::FileState;

#[derive(Default)]
pub(crate) struct FileLag {
    pub(crate) seconds: u64,
    /// Name the files that are later than [`OverdueItem::REPORT_DELAY`]: one at the source, and
    /// one here.
    pub(crate) problems: Vec<Cause>,
}

pub(crate) async fn measure(
    state: &FileState,
    session: &ProducerSession,
    backlog: &JobBacklog,
    overdue: Option<&OverdueChange>,
) -> Result<FileLag> {
    let threshold = OverdueItem::REPORT_DELAY.as_secs();
    let seconds_here = backlog.oldest.map_or(0, |queued_at| {
        let known_for = Duration::from_millis((now() - queued_at).max(0) as u64);
        session.age_of_change(known_for).as_secs()
    });
    let mut lag = FileLag {
        seconds: seconds_here,
        problems: Vec::new(),
    };
    if let Some(OverdueChange {
        change,
        reported_at,
    }) = overdue
    {
        let seconds = change
            .seconds
            .saturating_add(reported_at.elapsed().as_secs());
        if seconds >= threshold {
            lag.problems
                .push(late_at_source(&session.share.source, change, seconds));
        }
        lag.seconds = lag.seconds.max(seconds);
    }
    if seconds_here >= threshold {
        lag.problems.extend(late_here(state, seconds_here).await?);
    }
    Ok(lag)
}

/// Names the oldest job, which is a download or a call of `on_saved`.
async fn late_here(state: &FileState, seconds: u64) -> Result<Option<Cause>> {
    let for_download = cause!(
        "waits-to-be-saved",
        "to be saved; if nothing else is wrong, see its link and `bandwidth`"
    );
    let for_hook = cause!("waits-for-hook", "for `on_saved`; see that it keeps up");
    let download = state
        .downloads
        .oldest()
        .await?
        .map(|job| (job, for_download));
    let call = state.hook_calls.oldest().await?.map(|job| (job, for_hook));
    let Some(((_queued_at, path), what)) = download.into_iter().chain(call).min() else {
        return Ok(None);
    };
    Ok(Some(cause!(
        "file-has-waited",
        "{path} has waited {seconds} s {what}",
        path,
        seconds,
        what
    )))
}

fn late_at_source(node: &Name, change: &OverdueItem, seconds: u64) -> Cause {
    let remedy = if change.is_growing {
        cause!(
            "advice-growing",
            "set `growing = true` to save it as it grows, or add it to `exclude`"
        )
    } else {
        cause!("advice-status-there", "see `towpath status` there")
    };
    let quoted = cause!(
        "file-is",
        "{path} {why}",
        path = change.what.truncated(300),
        why = change.why.truncated(100)
    );
    cause!(
        "overdue-at-source",
        "at {node}, {what}, and has been waited for {seconds} s; {remedy}",
        node,
        what = quoted.on_one_line(),
        seconds,
        remedy
    )
}
