//! Clears up after subscriptions that have left the config.
//!
//! Their queues go at once. Their records stay for a while, so one that comes back goes on where it was.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use towpath_config::Subscription;
use towpath_disk::{Guard, Staging};
use towpath_node::{Node, blocking};
use towpath_store::now;
use towpath_wire::{Body, Progress, ShareId, cause};

use crate::{RunningSubscribers, feed, files};

const RETENTION_MS: i64 = 30 * 86_400_000;

pub(crate) async fn retire_unused(node: &Arc<Node>, running: &RunningSubscribers) -> Result<()> {
    retire_feeds(node, running).await?;
    node.scope.supervise(
        cause!("task-deleting-queues", "deleting unused queues"),
        &(node.clone(), running.clone()),
        delete_queues,
    );
    Ok(())
}

/// Ends those that no subscription follows, and forgets those that ended long ago.
pub(crate) async fn retire_feeds(node: &Node, running: &RunningSubscribers) -> Result<()> {
    let feeds = sqlx::query_as::<_, (i64, String, String, Vec<u8>, Option<i64>)>(
        "SELECT id, subscription, share, place, ended_at FROM feeds",
    );
    for (id, subscription, share, place, ended_at) in feeds.fetch_all(node.store.reader()).await? {
        let share: ShareId = share.parse()?;
        match ended_at {
            _ if running
                .get(&subscription)
                .is_some_and(|subscriber| subscriber.settings.from.matches(&share)) => {}
            None => {
                node.store
                    .commit([sqlx::query("UPDATE feeds SET ended_at = ? WHERE id = ?")
                        .bind(now())
                        .bind(id)])
                    .await?;
                send_ended(node, subscription, share);
            }
            Some(ended_at) if ended_at < now() - RETENTION_MS => {
                let label = files::work_label(&node.name, &subscription, &share);
                let place = PathBuf::from(OsString::from_vec(place));
                let guard = Guard::new(&node.state_dir, &place);
                let users = sqlx::query_scalar("SELECT count(*) FROM feeds WHERE place = ?");
                let users: i64 = users
                    .bind(place.as_os_str().as_bytes())
                    .fetch_one(node.store.reader())
                    .await?;
                blocking(move || {
                    // The place may be a database, or no longer the node's to change.
                    let _ = Staging::tidy(&place, &label, true, |_, _| false);
                    if users == 1 {
                        let _ = guard.forget();
                    }
                })
                .await;
                feed::forget(&node.store, id, &subscription, &share).await?
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Hands a subscription the feeds that filled its folders or tables under an id that is no longer in use,
/// so that giving it a `name` does not fetch everything again.
pub(crate) async fn inherit_feeds(
    node: &Node,
    heir: &Subscription,
    in_use: &[String],
) -> Result<()> {
    let feeds = sqlx::query_as("SELECT id, subscription, share, place FROM feeds ORDER BY id DESC");
    let feeds: Vec<(i64, String, String, Vec<u8>)> = feeds.fetch_all(node.store.reader()).await?;
    let mut taken = Vec::from_iter(
        feeds
            .iter()
            .filter(|feed| feed.1 == heir.id())
            .map(|feed| &feed.2),
    );
    for (id, former, name, place) in feeds.iter().filter(|feed| !in_use.contains(&feed.1)) {
        let share: ShareId = name.parse()?;
        if heir.from.matches(&share)
            && heir.place(Some(&share)).as_bytes() == place
            && !taken.contains(&name)
        {
            feed::rename(&node.store, *id, former, &heir.id(), &share).await?;
            send_ended(node, former.clone(), share);
            taken.push(name);
        }
    }
    Ok(())
}

fn send_ended(node: &Node, subscription: String, ShareId { source, share }: ShareId) {
    let last = Progress {
        share,
        subscription,
        ended: true,
        position: None,
        backlog: 0,
        parked: 0,
        collected: None,
    };
    node.post.tell(&source, Body::Progress(last));
}

async fn delete_queues((node, running): (Arc<Node>, RunningSubscribers)) -> Result<()> {
    node.post.bus().connected().await;
    let queues: Vec<String> = sqlx::query_scalar("SELECT name FROM queues")
        .fetch_all(node.store.reader())
        .await?;
    for queue in queues {
        if !running
            .members()
            .iter()
            .any(|subscriber| subscriber.queue.name == queue)
        {
            // A group's queue is the other members' too, and all in it expires.
            if !queue.contains("._group.") {
                node.post.bus().delete(&queue).await?;
            }
            node.store
                .commit([sqlx::query("DELETE FROM queues WHERE name = ?").bind(queue)])
                .await?;
        }
    }
    Ok(())
}
