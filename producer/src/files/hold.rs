//! Lets go of held versions once nobody needs them, or their time is up.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use chrono::Utc;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};
use towpath_node::every;
use towpath_store::now;
use towpath_wire::{Collected, Position, Selector};

use super::{FolderShare, journal::HeldVersion};
use crate::subscribers;

/// After a start, subscribers get this long to make themselves known. They report every ten seconds.
const STARTUP_DELAY: Duration = Duration::from_secs(15);

pub(super) async fn release(share: Arc<FolderShare>) -> Result<()> {
    let Some(hold) = share.settings.hold else {
        return release_where(&share, |_| true).await;
    };
    share.node.until_answering().await;
    let (started, mut ticks) = (Instant::now(), every(Duration::from_secs(1), Utc::now()));
    while ticks.next().await.is_some() {
        let (began, horizon) = (Instant::now(), now() - hold.at_most.as_millis() as i64);
        if share.journal.held_after(0).await?.is_empty() {
            continue;
        }
        // Taken first: whoever is enrolled later is told only of later versions.
        let end = share.journal.published();
        let collectors = collectors(&share).await?;
        let is_needed = |held: &HeldVersion| {
            let lacks = |(selector, collected): &(Selector, Collected)| {
                !collected.has(held.seq) && selector.selects(&held.path)
            };
            held.seq > end
                || started.elapsed() < STARTUP_DELAY
                || collectors.iter().any(lacks)
                || share.groups.need(held.seq, &held.path)
        };
        release_where(&share, |held| held.since < horizon || !is_needed(held)).await?;
        // Going through a large spool must not take up the node's time.
        sleep(began.elapsed() * 10).await;
    }
    Ok(())
}

async fn collectors(share: &FolderShare) -> Result<Vec<(Selector, Collected)>> {
    let mut collectors = Vec::new();
    for (filter, epoch, collected) in
        subscribers::collectors(&share.node.store, &share.id.share).await?
    {
        let counts = match epoch {
            Some(epoch) => {
                share
                    .journal
                    .can_resume_from(
                        &Position {
                            epoch,
                            seq: collected.upto,
                            began: 0,
                        },
                        0,
                    )
                    .await?
            }
            None => false,
        };
        collectors.push((
            Selector::new(filter)?,
            if counts {
                collected
            } else {
                Collected::default()
            },
        ));
    }
    Ok(collectors)
}

async fn release_where(share: &FolderShare, is_done: impl Fn(&HeldVersion) -> bool) -> Result<()> {
    let mut seq = 0;
    loop {
        let mut held = share.journal.held_after(seq).await?;
        let Some(last) = held.last() else {
            return Ok(());
        };
        seq = last.seq;
        held.retain(&is_done);
        if !held.is_empty() {
            share.journal.release(&held).await?;
            share.spool.remove(held).await;
        }
    }
}
