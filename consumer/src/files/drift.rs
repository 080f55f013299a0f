//! Notices that a mirror's files have been removed or changed in its folder, long before a scheduled verification would.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};
use towpath_config::Mode;
use towpath_disk::{Stamp, Tree};
use towpath_node::blocking;
use towpath_wire::RelPath;

use super::{Feed, records::Record};

/// Between rounds of all files.
const PAUSE: Duration = Duration::from_secs(15);
/// Within a round, it rests this many times as long as it has looked.
const REST: u32 = 100;
/// A file may differ for a moment because a change of it is being saved.
const LASTING: Duration = Duration::from_secs(30);

pub(super) async fn run(feed: Arc<Feed>) -> Result<()> {
    let mut reported = Vec::new();
    let mut has_walked = false;
    let mut recheck = None;
    while feed.common.settings.mode == Mode::Mirror && feed.common.settings.sr3.is_none() {
        sleep(PAUSE).await;
        if !has_walked && let Some(strays) = feed.claim_strays().await? {
            has_walked = true;
            if strays.claimed > 0 {
                feed.in_doubt.notify_one();
            }
        }
        reported = round(&feed, &reported).await?;
        recheck = recheck_differences(&feed, recheck).await?;
    }
    Ok(())
}

/// What a verification has left may pass by itself, and `status` must not go on telling of it. So it is made again
/// whenever the differences have lasted twice as long. `waiting` has when they were first seen, and that duration.
async fn recheck_differences(
    feed: &Feed,
    waiting: Option<(Instant, Duration)>,
) -> Result<Option<(Instant, Duration)>> {
    if feed
        .records
        .feed
        .verification()
        .await?
        .is_none_or(|last| last.remaining == 0)
    {
        return Ok(None);
    }
    let (since, due_after) = waiting.unwrap_or((Instant::now(), LASTING));
    if since.elapsed() < due_after {
        return Ok(Some((since, due_after)));
    }
    feed.in_doubt.notify_one();
    Ok(Some((since, since.elapsed() * 2)))
}

/// Looks at every file once, and returns one of each thousand that has differed. What the last round has `reported`
/// starts no verification again: if that has not been put right, `status` says so.
async fn round(feed: &Arc<Feed>, reported: &[Drifted]) -> Result<Vec<Drifted>> {
    let mut after = None;
    let mut suspects = Vec::new();
    loop {
        let began = Instant::now();
        let records = feed.records.after(after.as_ref(), false).await?;
        let Some(last) = records.last() else { break };
        after = Some(last.path.clone());
        suspects.extend(drifted(feed, records).await.into_iter().next());
        sleep((began.elapsed() * REST).min(PAUSE)).await;
    }
    if suspects.iter().all(|suspect| reported.contains(suspect)) {
        return Ok(suspects);
    }
    sleep(LASTING).await;
    let again = feed
        .records
        .get(suspects.iter().map(|suspect| &suspect.path))
        .await?;
    let mut differing = drifted(feed, again.into_values().collect()).await;
    differing.retain(|found| suspects.contains(found));
    if differing.iter().any(|found| !reported.contains(found)) {
        feed.in_doubt.notify_one();
    }
    Ok(differing)
}

/// A file that is not as its record says.
#[derive(PartialEq)]
struct Drifted {
    path: RelPath,
    saved: Stamp,
    found: Option<Stamp>,
}

async fn drifted(feed: &Arc<Feed>, records: Vec<Record>) -> Vec<Drifted> {
    let feed = feed.clone();
    blocking(move || {
        // A disk that is away has its own line in `status`.
        let Ok(mut tree) = feed.guard.existing() else {
            return Vec::new();
        };
        let selected = records
            .into_iter()
            .filter(|record| feed.into.selector.selects(&record.path));
        selected
            .filter_map(|record| compare(tree.as_mut(), record))
            .collect()
    })
    .await
}

fn compare(tree: Option<&mut Tree>, record: Record) -> Option<Drifted> {
    // A file that a clash has set aside has no stamp.
    let saved = record
        .saved
        .filter(|saved| !saved.expired && !record.passed && saved.stamp != Stamp::default())?;
    let found = tree
        .and_then(|tree| tree.stat(&record.path).ok()?)
        .map(|stat| stat.stamp);
    let is_right =
        record.listed.is_some() && found.is_some_and(|found| found.unwritten_since(&saved.stamp));
    (!is_right).then_some(Drifted {
        path: record.path,
        saved: saved.stamp,
        found,
    })
}
