//! Clears up after subscriptions that have left the config.
//!
//! Their queues go at once. Their records stay for a while, so one that comes back goes on where it was.

use std::sync::Arc;

use anyhow::Result;
use towpath_node::Node;
use towpath_store::now;
use towpath_wire::{Body, Progress, ShareId};

use crate::{Subscribers, files};

const KEPT_FOR_MS: i64 = 30 * 86_400_000;

pub(crate) async fn the_rest(node: &Arc<Node>, running: &Subscribers) -> Result<()> {
    let feeds = sqlx::query_as("SELECT id, subscription, share, ended_at FROM feeds");
    let feeds: Vec<(i64, String, String, Option<i64>)> = feeds.fetch_all(node.store.reader()).await?;
    for (id, subscription, share, ended_at) in feeds {
        let share: ShareId = share.parse()?;
        match ended_at {
            _ if running
                .get(&subscription)
                .is_some_and(|subscriber| subscriber.settings.from.matches(&share)) => {}
            None => {
                node.store
                    .commit([sqlx::query("UPDATE feeds SET ended_at = ? WHERE id = ?").bind(now()).bind(id)])
                    .await?;
                let last = Progress {
                    share: share.share,
                    subscription,
                    ended: true,
                    position: None,
                    backlog: 0,
                    parked: 0,
                };
                node.post.tell(&share.source, Body::Progress(last));
            }
            Some(ended_at) if ended_at < now() - KEPT_FOR_MS => {
                files::forget(&node.store, id, &subscription, &share).await?
            }
            Some(_) => {}
        }
    }
    node.scope.supervise("deleting unused queues", &(node.clone(), running.clone()), delete_queues);
    Ok(())
}

async fn delete_queues((node, running): (Arc<Node>, Subscribers)) -> Result<()> {
    node.post.bus().connected().await;
    let queues: Vec<String> =
        sqlx::query_scalar("SELECT name FROM queues").fetch_all(node.store.reader()).await?;
    for queue in queues {
        if !running.members().iter().any(|subscriber| subscriber.queue.name == queue) {
            node.post.bus().delete(&queue).await?;
            node.store.commit([sqlx::query("DELETE FROM queues WHERE name = ?").bind(queue)]).await?;
        }
    }
    Ok(())
}
