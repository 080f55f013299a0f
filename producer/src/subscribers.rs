//! What subscribers have said about this node's shares.

use std::sync::Arc;

use anyhow::Result;
use futures_util::StreamExt;
use sqlx::Row;
use towpath_node::Node;
use towpath_store::{Batch, Query, Store, now};
use towpath_wire::{
    Body, Collected, Epoch, Filter, Message, Name, Progress, Queue, Receipts, cause,
    status::SubscriberStatus, trust::Membership,
};

use crate::{RunningShares, to_sql_integer};

pub(crate) fn listen(node: &Arc<Node>, shares: &RunningShares) {
    node.scope.supervise(
        cause!("task-reading-receipts", "reading receipts"),
        &(node.clone(), shares.clone()),
        read,
    );
    node.scope.supervise(
        cause!(
            "task-forgetting-revoked",
            "letting go of revoked subscribers"
        ),
        node,
        forget_revoked,
    );
}

async fn read((node, shares): (Arc<Node>, RunningShares)) -> Result<()> {
    loop {
        let mut groups = node
            .post
            .listen(&Queue::status(&node.name))
            .await?
            .ready_chunks(64);
        while let Some(group) = groups.next().await {
            let messages = group.iter().filter_map(|delivery| {
                delivery
                    .message
                    .as_ref()
                    .inspect_err(|why| tracing::warn!("a receipt was ignored: {why}"))
                    .ok()
            });
            let messages = messages.filter(|message| match &message.body {
                Body::Progress(Progress { share, .. }) | Body::Receipts(Receipts { share, .. }) => {
                    node.trust.admits_sender(share, message)
                }
                _ => false,
            });
            node.store
                .commit(Batch::from_iter(
                    messages.filter_map(|message| update_for(message, &node, &shares)),
                ))
                .await?;
            // A receipt that a restart forgets would have its file given to a second member.
            for share in shares.folders.members() {
                share.groups.save().await?;
            }
            group.into_iter().for_each(|delivery| delivery.ack.done());
        }
    }
}

/// What was held or kept for them alone is released. A node that is only disabled may come back for it.
async fn forget_revoked(node: Arc<Node>) -> Result<()> {
    let mut views = node.trust.watch();
    loop {
        let known: Vec<(String, String)> =
            sqlx::query_as("SELECT DISTINCT share, node FROM subscribers")
                .fetch_all(node.store.reader())
                .await?;
        let mut batch = Batch::default();
        for (share, name) in known {
            let (subscriber, view) = (name.parse()?, node.trust.view());
            let is_paused = view
                .directory
                .members
                .get(&subscriber)
                .is_some_and(|one| one.state == Membership::Disabled);
            if !is_paused && !node.trust.admits(&share.parse()?, &subscriber) {
                batch.push(
                    sqlx::query("DELETE FROM subscribers WHERE share = ? AND node = ?")
                        .bind(share)
                        .bind(name),
                );
            }
        }
        node.store.commit(batch).await?;
        views.changed().await?;
    }
}

fn update_for(message: &Message, node: &Node, shares: &RunningShares) -> Option<Query> {
    let about = |sql: &'static str, share: &Name, subscription: &str| {
        shares.has(share).then_some(())?;
        let query = sqlx::query(sql)
            .bind(share.to_string())
            .bind(message.source.to_string());
        Some(query.bind(format!("{subscription:.200}")))
    };
    match &message.body {
        Body::Progress(progress) if progress.ended => {
            // A collector may be put back into its config, and must then find what was held meanwhile.
            let hold = shares
                .folders
                .get(progress.share.as_str())
                .and_then(|share| share.hold_time());
            let Some(hold) = hold else {
                let sql =
                    "DELETE FROM subscribers WHERE share = ? AND node = ? AND subscription = ?";
                return about(sql, &progress.share, &progress.subscription);
            };
            let sql = "UPDATE subscribers SET awaited_until = ?4 WHERE share = ?1 AND node = ?2 AND subscription = ?3";
            let until = now().saturating_add(to_sql_integer(hold.as_secs()).saturating_mul(1000));
            Some(about(sql, &progress.share, &progress.subscription)?.bind(until))
        }
        Body::Progress(progress) => {
            let sql =
                "INSERT INTO subscribers (share, node, subscription, seen_at, epoch, seq, backlog, parked, collected)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                ON CONFLICT DO UPDATE SET seen_at = ?4, epoch = ?5, seq = ?6, backlog = ?7, parked = ?8,
                    collected = ?9, awaited_until = NULL, last_failure = iif(?7 > 0 OR ?8 > 0, last_failure, NULL)";
            let position = progress.position.as_ref();
            let query = about(sql, &progress.share, &progress.subscription)?.bind(now());
            let query = query
                .bind(position.map(|at| at.epoch.to_string()))
                .bind(position.map_or(0, |at| to_sql_integer(at.seq)));
            let collected = progress
                .collected
                .as_ref()
                .and_then(|collected| serde_json::to_string(collected).ok());
            Some(
                query
                    .bind(to_sql_integer(progress.backlog))
                    .bind(to_sql_integer(progress.parked))
                    .bind(collected),
            )
        }
        Body::Receipts(receipts) => {
            if let Some(share) = shares.folders.get(receipts.share.as_str()) {
                share.apply_receipts(&message.source, receipts);
            }
            // An open share's receipts come with their reasons.
            let receipts = match node.trust.view().is_foreign_to(&message.source, &node.name) {
                true => &receipts.with_reasons_withheld(),
                false => receipts,
            };
            let failed = receipts
                .items
                .iter()
                .rfind(|item| item.outcome.is_failure() && item.reason.is_some())?;
            let path = failed
                .path
                .as_ref()
                .map(|path| format!("{path}: "))
                .unwrap_or_default();
            let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, last_failure)
                VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET last_failure = ?5";
            let query = about(sql, &receipts.share, &receipts.subscription)?.bind(now());
            let reason = failed.reason.as_deref().unwrap_or_default();
            Some(query.bind(format!("{path}{reason:.500}")))
        }
        _ => None,
    }
}

/// `epoch` and `end` are the journal's.
pub(crate) async fn statuses(
    store: &Store,
    share: &Name,
    epoch: &Epoch,
    end: u64,
) -> Result<Vec<SubscriberStatus>> {
    let sql = "SELECT *, epoch IS ?2 AND seq >= ?3 AND backlog = 0 AND parked = 0 AS in_sync
        FROM subscribers WHERE share = ?1 AND awaited_until IS NULL ORDER BY node, subscription";
    let query = sqlx::query(sql)
        .bind(share.as_str())
        .bind(epoch.as_str())
        .bind(end as i64);
    let rows = query.fetch_all(store.reader()).await?;
    let statuses = rows.iter().map(|row| {
        Ok(SubscriberStatus {
            node: row.try_get::<&str, _>("node")?.parse()?,
            subscription: row.try_get("subscription")?,
            seen_at: towpath_store::time(row.try_get("seen_at")?),
            in_sync: row.try_get("in_sync")?,
            backlog: row.try_get("backlog")?,
            parked: row.try_get("parked")?,
            last_failure: row.try_get("last_failure")?,
        })
    });
    statuses.collect()
}

/// Makes a collector known before it is told of any file, so that all from then on are held for it.
pub(crate) async fn register_collector(
    store: &Store,
    share: &Name,
    node: &Name,
    subscription: &str,
    filter: &Filter,
) -> Result<()> {
    let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, filter, collected)
        VALUES (?1, ?2, ?3, ?4, ?5, '{\"upto\":0}')
        ON CONFLICT DO UPDATE SET filter = ?5, collected = excluded.collected, awaited_until = NULL
        WHERE filter IS NOT ?5 OR collected IS NULL OR awaited_until IS NOT NULL";
    let query = sqlx::query(sql)
        .bind(share.to_string())
        .bind(node.to_string())
        .bind(format!("{subscription:.200}"));
    store
        .commit([query.bind(now()).bind(serde_json::to_string(filter)?)])
        .await
        .map(drop)
}

/// Makes a subscriber known before it reads any row, so that the journal is kept for it from `seq` on.
pub(crate) async fn register_row_subscriber(
    store: &Store,
    share: &Name,
    node: &Name,
    subscription: &str,
    seq: u64,
) -> Result<()> {
    let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, seq) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    let query = sqlx::query(sql)
        .bind(share.to_string())
        .bind(node.to_string())
        .bind(format!("{subscription:.200}"));
    store
        .commit([query.bind(now()).bind(to_sql_integer(seq))])
        .await
        .map(drop)
}

/// What each known collector selects, and what it has of which epoch.
pub(crate) async fn collectors(
    store: &Store,
    share: &Name,
) -> Result<Vec<(Filter, Option<Epoch>, Collected)>> {
    let sql = "SELECT coalesce(filter, '{}'), epoch, collected FROM subscribers
        WHERE share = ? AND collected IS NOT NULL AND (awaited_until IS NULL OR awaited_until > ?)";
    let rows: Vec<(String, Option<String>, String)> = sqlx::query_as(sql)
        .bind(share.as_str())
        .bind(now())
        .fetch_all(store.reader())
        .await?;
    let collectors = rows.into_iter().map(|(filter, epoch, collected)| {
        Ok((
            serde_json::from_str(&filter)?,
            epoch.map(|epoch| epoch.parse()).transpose()?,
            serde_json::from_str(&collected)?,
        ))
    });
    collectors.collect()
}

/// Forgets those that have been silent since `time`.
pub(crate) fn forget_silent(share: &Name, time: i64) -> Query {
    sqlx::query("DELETE FROM subscribers WHERE share = ? AND seen_at < ?")
        .bind(share.to_string())
        .bind(time)
}
