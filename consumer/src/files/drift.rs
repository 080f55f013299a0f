//! Notices that a mirror's files have been removed or changed in its folder, long before a scheduled verification would.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::sleep;
use towpath_config::Mode;
use towpath_disk::{Stamp, Tree};
use towpath_node::blocking;
use towpath_wire::RelPath;

use super::{Feed, records::Record};

/// Between looks at a thousand files.
const PAUSE: Duration = Duration::from_secs(15);
/// A file may differ for a moment because a change of it is being saved.
const LASTING: Duration = Duration::from_secs(30);

pub(super) async fn run(feed: Arc<Feed>) -> Result<()> {
    let mut after = None;
    // What the last verification was started for. If that has not been put right, `status` says so.
    let mut reported = Vec::new();
    let mut differing = Vec::new();
    while feed.common.settings.mode == Mode::Mirror && feed.common.settings.sr3.is_none() {
        sleep(PAUSE).await;
        let mut records = feed.records.after(after.as_ref(), false).await?;
        if records.is_empty() {
            reported = std::mem::take(&mut differing);
            records = feed.records.after(None, false).await?;
        }
        after = records.last().map(|record| record.path.clone());
        let Some(first) = drifted(&feed, records).await.into_iter().next() else { continue };
        if !reported.contains(&first) {
            sleep(LASTING).await;
            let again = feed.records.get([&first.path]).await?;
            if !drifted(&feed, again.into_values().collect()).await.contains(&first) {
                continue;
            }
            feed.in_doubt.notify_one();
        }
        differing.push(first);
    }
    Ok(())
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
        let Ok(mut tree) = feed.guard.existing() else { return Vec::new() };
        let selected = records.into_iter().filter(|record| feed.into.selector.selects(&record.path));
        selected.filter_map(|record| compare(tree.as_mut(), record)).collect()
    })
    .await
}

fn compare(tree: Option<&mut Tree>, record: Record) -> Option<Drifted> {
    // A file that a clash has set aside has no stamp.
    let saved =
        record.saved.filter(|saved| !saved.expired && !record.passed && saved.stamp != Stamp::default())?;
    let found = tree.and_then(|tree| tree.stat(&record.path).ok()?).map(|stat| stat.stamp);
    let is_right = record.listed.is_some() && found.is_some_and(|found| found.unwritten_since(&saved.stamp));
    (!is_right).then_some(Drifted { path: record.path, saved: saved.stamp, found })
}
