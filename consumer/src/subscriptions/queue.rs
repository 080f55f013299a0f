//! The `queues` table, which remembers the queues that this node has made on the broker.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_node::Node;
use towpath_store::{Store, json_rows, now};
use towpath_wire::Queue;

/// Records the queue if it is new. Returns when it was first recorded, which is when its
/// subscription began.
pub(crate) async fn register(store: &Store, queue: &Queue) -> Result<DateTime<Utc>> {
    let sql =
        "INSERT INTO queues (name, bindings, created_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
    let insert = sqlx::query(sql)
        .bind(queue.name.clone())
        .bind(bindings_json(queue))
        .bind(now());
    store.commit([insert]).await?;
    let created_at =
        sqlx::query_scalar("SELECT created_at FROM queues WHERE name = ?").bind(&queue.name);
    Ok(towpath_store::datetime_from_millis(
        created_at.fetch_one(store.reader()).await?,
    ))
}

pub(crate) async fn registered(store: &Store) -> Result<Vec<String>> {
    let names = sqlx::query_scalar("SELECT name FROM queues");
    Ok(names.fetch_all(store.reader()).await?)
}

/// A broker cannot list a queue's bindings. So when the topics change, the queue is deleted, and
/// the next listener makes it again.
pub(crate) async fn delete_if_bindings_changed(node: &Node, queue: &Queue) -> Result<()> {
    let stored = sqlx::query_scalar("SELECT bindings FROM queues WHERE name = ?").bind(&queue.name);
    if stored.fetch_optional(node.store.reader()).await? == Some(bindings_json(queue)) {
        return Ok(());
    }
    node.messenger.bus().connected().await;
    node.messenger.bus().delete(&queue.name).await?;
    let update = sqlx::query("UPDATE queues SET bindings = ? WHERE name = ?")
        .bind(bindings_json(queue))
        .bind(queue.name.clone());
    node.store.commit([update]).await?;
    Ok(())
}

/// Deletes a queue that no subscription of this node reads any more.
pub(crate) async fn delete(node: &Node, name: String) -> Result<()> {
    // A group's queue stays on the broker. The other members use it too, and all in it expires.
    if !name.contains("._group.") {
        node.messenger.bus().delete(&name).await?;
    }
    let delete = sqlx::query("DELETE FROM queues WHERE name = ?").bind(name);
    node.store.commit([delete]).await?;
    Ok(())
}

fn bindings_json(queue: &Queue) -> String {
    json_rows(
        queue
            .bindings
            .iter()
            .map(|binding| (binding.exchange.name(), &binding.pattern)),
    )
}
