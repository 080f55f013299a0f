//! Lets a subscription take over the feeds that it had under an earlier id.
//!
//! Giving a subscription a `name` changes its id. That must not fetch everything again.

use anyhow::Result;
use towpath_config::SubscriptionConfig;
use towpath_node::Node;
use towpath_platform::paths;
use towpath_wire::{Body, ShareId, SubscriberProgress};

use crate::state::feed_record::{StoredFeed, transfer_feed};

/// Gives `heir` each feed that has filled the same destination from a share that it matches, under
/// an id that is not `in_use`. If there are several for one share, it gets the newest.
pub(crate) async fn inherit_feeds(
    node: &Node,
    heir: &SubscriptionConfig,
    in_use: &[String],
) -> Result<()> {
    let heir_id = heir.id();
    let feeds = StoredFeed::all(&node.store).await?;
    let mut own_shares: Vec<_> = feeds
        .iter()
        .filter(|feed| feed.subscription == heir_id)
        .map(|feed| &feed.share)
        .collect();
    for feed in feeds.iter().rev() {
        if in_use.contains(&feed.subscription) {
            continue;
        }
        let share: ShareId = feed.share.parse()?;
        let is_same_work = heir.from.matches(&share)
            && paths::to_bytes(&heir.location(Some(&share))) == feed.destination;
        if is_same_work && !own_shares.contains(&&feed.share) {
            transfer_feed(&node.store, feed.id, &feed.subscription, &heir_id, &share).await?;
            send_ended(node, feed.subscription.clone(), share);
            own_shares.push(&feed.share);
        }
    }
    Ok(())
}

/// Informs the producer that the subscription with this id no longer follows the share.
pub(crate) fn send_ended(node: &Node, subscription: String, share: ShareId) {
    let last = SubscriberProgress {
        share: share.share,
        subscription,
        ended: true,
        checkpoint: None,
        backlog: 0,
        parked: 0,
        collected: None,
    };
    node.messenger
        .send_best_effort(&share.source, Body::Progress(last));
}
