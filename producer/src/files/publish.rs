//! Announces the journal's changes, and says now and then where it ends.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::TryFutureExt;
use tokio::time::{Instant, timeout_at};
use towpath_node::crash;
use towpath_wire::{Body, Head, Item, topic};

use super::FolderShare;

/// Changes that are published, and confirmed, together.
const ROUND: u32 = 500;
/// Items are packed into one message up to about this many bytes.
const MESSAGE: usize = 256 << 10;
const HEAD_EVERY: Duration = Duration::from_secs(5);
/// After this long without a change, a head lets subscribers know that they have everything.
const LULL: Duration = Duration::from_millis(500);

pub(super) async fn run(share: Arc<FolderShare>) -> Result<()> {
    loop {
        // A head makes subscribers ask, so it must not go out before they can.
        share.node.until_answering().await;
        share.node.post.bus().connected().await;
        let Err(error) = announce(&share).await;
        share.node.post.unless_disconnected(error).await?;
    }
}

async fn announce(share: &Arc<FolderShare>) -> Result<std::convert::Infallible> {
    let (journal, mut end) = (&share.journal, share.journal.watch_end());
    loop {
        let told = journal.published();
        let head = Head {
            share: share.id.share.clone(),
            epoch: journal.epoch.clone(),
            seq: told,
            halted: share.condition().halted,
        };
        share.node.post.announce([Body::Head(head)]).await?;

        let latest = Instant::now() + HEAD_EVERY;
        let mut next_head = latest;
        while Instant::now() < next_head
            && timeout_at(next_head, end.wait_for(|&end| end > journal.published()).map_ok(drop))
                .await
                .is_ok()
        {
            announce_round(share).await?;
            next_head = latest.min(Instant::now() + LULL);
        }
        if journal.published() > told {
            journal.save_published().await?;
        }
    }
}

async fn announce_round(share: &Arc<FolderShare>) -> Result<()> {
    let (journal, end) = (&share.journal, share.journal.end());
    let changes = journal.after(journal.published(), ROUND).await?;
    let last = changes.last().map_or(end, |change| change.entry.seq);
    // Subscribers have a renamed file already.
    let items = share.items(changes, |change| !change.entry.renamed).await;
    let notices =
        pack(&share.id.to_string(), items).into_iter().map(|items| Body::Files(share.notice(items)));
    share.node.post.announce(notices).await?;
    crash::point("published");
    journal.set_published(last);
    Ok(())
}

/// Groups items by routing key into messages. Those with removals come last.
fn pack(share: &str, items: Vec<Item>) -> Vec<Vec<Item>> {
    let mut messages: Vec<(usize, Vec<Item>)> = Vec::new();
    let mut open = HashMap::new();
    for item in items {
        let place =
            open.entry((topic::key(share, &item.path), item.put().is_some())).or_insert(messages.len());
        if messages.get(*place).is_none_or(|(weight, _)| *weight >= MESSAGE) {
            *place = messages.len();
            messages.push(Default::default());
        }
        messages[*place].0 += item.weight();
        messages[*place].1.push(item);
    }
    messages.sort_by_key(|(_, items)| items[0].put().is_none());
    messages.into_iter().map(|(_, items)| items).collect()
}
