//! Notices that a mirror's files have been removed or changed in its folder, long before a scheduled verification would.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};
use towpath_config::Mode;
use towpath_disk::{Stamp, Tree};
use towpath_node::blocking;
use towpath_wire::RelPath;

use super::{FileFeed, records::FileRecord};

/// Between rounds of all files.
const SCAN_INTERVAL: Duration = Duration::from_secs(15);
/// Within a round, it rests this many times as long as it has looked.
const IDLE_FACTOR: u32 = 100;
/// A file may differ for a moment because a change of it is being saved.
const CONFIRM_DELAY: Duration = Duration::from_secs(30);

pub(super) async fn run(feed: Arc<FileFeed>) -> Result<()> {
    let mut reported = Vec::new();
    let mut has_walked = false;
    let mut recheck = None;
    while feed.common.settings.mode == Mode::Mirror && feed.common.settings.sr3.is_none() {
        sleep(SCAN_INTERVAL).await;
        if !has_walked && let Some(strays) = feed.claim_strays().await? {
            has_walked = true;
            if strays.claimed > 0 {
                feed.verification_needed.notify_one();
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
    feed: &FileFeed,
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
    let (since, due_after) = waiting.unwrap_or((Instant::now(), CONFIRM_DELAY));
    if since.elapsed() < due_after {
        return Ok(Some((since, due_after)));
    }
    feed.verification_needed.notify_one();
    Ok(Some((since, since.elapsed() * 2)))
}

/// Looks at every file once, and returns one of each thousand that has differed. What the last round has `reported`
/// starts no verification again: if that has not been put right, `status` says so.
async fn round(feed: &Arc<FileFeed>, reported: &[DriftedFile]) -> Result<Vec<DriftedFile>> {
    let mut after = None;
    let mut suspects = Vec::new();
    loop {
        let began = Instant::now();
        let records = feed.records.after(after.as_ref(), false).await?;
        let Some(last) = records.last() else { break };
        after = Some(last.path.clone());
        suspects.extend(drifted(feed, records).await.into_iter().next());
        sleep((began.elapsed() * IDLE_FACTOR).min(SCAN_INTERVAL)).await;
    }
    if suspects.iter().all(|suspect| reported.contains(suspect)) {
        return Ok(suspects);
    }
    sleep(CONFIRM_DELAY).await;
    let again = feed
        .records
        .get(suspects.iter().map(|suspect| &suspect.path))
        .await?;
    let mut differing = drifted(feed, again.into_values().collect()).await;
    differing.retain(|found| suspects.contains(found));
    if differing.iter().any(|found| !reported.contains(found)) {
        feed.verification_needed.notify_one();
    }
    Ok(differing)
}

/// A file that is not as its record says.
#[derive(PartialEq)]
struct DriftedFile {
    path: RelPath,
    saved: Stamp,
    found: Option<Stamp>,
}

async fn drifted(feed: &Arc<FileFeed>, records: Vec<FileRecord>) -> Vec<DriftedFile> {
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

fn compare(tree: Option<&mut Tree>, record: FileRecord) -> Option<DriftedFile> {
    // A file that a clash has set aside has no stamp.
    let saved = record
        .saved
        .filter(|saved| !saved.expired && !record.skipped && saved.stamp != Stamp::default())?;
    let found = tree
        .and_then(|tree| tree.stat(&record.path).ok()?)
        .map(|stat| stat.stamp);
    let is_right =
        record.listed.is_some() && found.is_some_and(|found| found.unwritten_since(&saved.stamp));
    (!is_right).then_some(DriftedFile {
        path: record.path,
        saved: saved.stamp,
        found,
    })
}
