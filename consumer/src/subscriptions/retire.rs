//! Cleans up after subscriptions that have left the config.
//!
//! Their queues are deleted at once. Their records stay for 30 days, so that a subscription that
//! comes back goes on where it was.

use std::sync::Arc;

use anyhow::Result;
use towpath_fs::{MountGuard, Staging};
use towpath_node::Node;
use towpath_platform::paths;
use towpath_runtime::blocking;
use towpath_store::now;
use towpath_wire::{ShareId, cause};

use super::inherit::send_ended;
use super::queue;
use super::subscriber::RunningSubscribers;
use crate::sink::folder::root::work_label;
use crate::state::feed_record::{StoredFeed, forget_feed};

const RETENTION_MS: i64 = 30 * 86_400_000;

/// Retires the feeds now. The queues are deleted by a task, since that needs the broker.
pub(crate) async fn retire_unused(node: &Arc<Node>, running: &RunningSubscribers) -> Result<()> {
    retire_feeds(node, running).await?;
    let task = cause!("task-deleting-queues", "deleting unused queues");
    node.scope
        .supervise(task, &(node.clone(), running.clone()), delete_unused_queues);
    Ok(())
}

/// Ends the feeds that no subscription follows, and forgets those that ended long ago.
pub(crate) async fn retire_feeds(node: &Node, running: &RunningSubscribers) -> Result<()> {
    for feed in StoredFeed::all(&node.store).await? {
        let share: ShareId = feed.share.parse()?;
        let subscriber = running.get(&feed.subscription);
        if subscriber.is_some_and(|subscriber| subscriber.settings.from.matches(&share)) {
            continue;
        }
        match feed.ended_at {
            None => {
                let end = sqlx::query("UPDATE feeds SET ended_at = ? WHERE id = ?");
                node.store.commit([end.bind(now()).bind(feed.id)]).await?;
                send_ended(node, feed.subscription, share);
            }
            Some(ended_at) if ended_at < now() - RETENTION_MS => forget(node, feed, &share).await?,
            Some(_) => {}
        }
    }
    Ok(())
}

/// Removes a feed's work folder and its state. The last feed of a folder also removes the node's
/// note of that folder's disks.
async fn forget(node: &Node, feed: StoredFeed, share: &ShareId) -> Result<()> {
    let sharing = sqlx::query_scalar("SELECT count(*) FROM feeds WHERE place = ?");
    let feeds_in_folder: i64 = sharing
        .bind(&feed.destination)
        .fetch_one(node.store.reader())
        .await?;
    let label = work_label(&node.name, &feed.subscription, share);
    let folder = paths::from_bytes(&feed.destination).to_owned();
    let guard = MountGuard::new(&node.state_dir, &folder);
    blocking(move || {
        // Errors are ignored: the destination may be a database, or no longer the node's to change.
        let _ = Staging::clean_up(&folder, &label, true, |_, _| false);
        if feeds_in_folder == 1 {
            let _ = guard.forget();
        }
    })
    .await;
    forget_feed(&node.store, feed.id, &feed.subscription, share).await
}

async fn delete_unused_queues((node, running): (Arc<Node>, RunningSubscribers)) -> Result<()> {
    node.messenger.bus().connected().await;
    for name in queue::registered(&node.store).await? {
        let is_used = running
            .members()
            .iter()
            .any(|subscriber| subscriber.queue.name == name);
        if !is_used {
            queue::delete(&node, name).await?;
        }
    }
    Ok(())
}
