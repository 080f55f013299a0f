//! Bounds the outbox by age and by size. The newest message always stays.

use anyhow::Result;
use towpath_store::{Store, now};
use towpath_wire::outbox::OUTBOX_RETENTION;

const DAY_MS: i64 = 86_400_000;

struct OutboxBound {
    age_ms: i64,
    bytes: i64,
}

/// The bound for messages that all readers have. They are kept for a monitor that is new, or that is
/// restored from a backup.
const READ: OutboxBound = OutboxBound {
    age_ms: OUTBOX_RETENTION.num_milliseconds(),
    bytes: 256 << 20,
};
/// The bound for messages that the broker or some monitor lacks. A monitor that is silent for this
/// long no longer counts.
const UNREAD: OutboxBound = OutboxBound {
    age_ms: 90 * DAY_MS,
    bytes: 2 << 30,
};

/// Removes the messages that are past their bound.
pub async fn trim(store: Store) -> Result<()> {
    trim_at(&store, now()).await
}

async fn trim_at(store: &Store, now: i64) -> Result<()> {
    let sql = "WITH newest AS (SELECT seq, total_bytes FROM outbox ORDER BY seq DESC LIMIT 1),
            readers AS (SELECT coalesce(min(seq), 0) AS upto FROM outbox_readers WHERE name = '' OR seen_at >= ?3)
        SELECT seq, (SELECT min(seq) FROM outbox) FROM outbox
        WHERE seq = (SELECT seq FROM newest) OR iif(seq <= (SELECT upto FROM readers),
            committed_at >= ?1 AND total_bytes > (SELECT total_bytes FROM newest) - ?2,
            committed_at >= ?3 AND total_bytes > (SELECT total_bytes FROM newest) - ?4)
        ORDER BY seq LIMIT 1";
    let (first_kept, oldest): (i64, i64) = sqlx::query_as(sql)
        .bind(now - READ.age_ms)
        .bind(READ.bytes)
        .bind(now - UNREAD.age_ms)
        .bind(UNREAD.bytes)
        .fetch_one(store.reader())
        .await?;
    if oldest == first_kept {
        return Ok(());
    }
    let sql = "DELETE FROM outbox WHERE seq IN (SELECT seq FROM outbox WHERE seq < ? ORDER BY seq LIMIT ?)";
    store
        .commit_in_steps(|limit| sqlx::query(sql).bind(first_kept).bind(limit))
        .await
}

#[cfg(test)]
mod tests {
    use towpath_wire::Body;

    use super::*;
    use crate::outbox::table::{BROKER, insert, record_reader};

    #[tokio::test]
    async fn a_message_that_a_monitor_lacks_outlasts_those_that_it_has() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store
            .migrate("node", &crate::NODE_MIGRATIONS)
            .await
            .unwrap();
        store
            .commit([(); 5].map(|()| insert(None, &Body::Barrier)))
            .await
            .unwrap();
        store
            .commit([record_reader(BROKER, 5), record_reader("monitor", 2)])
            .await
            .unwrap();
        for (days, expected) in [(13, 1), (15, 3), (89, 3), (91, 5)] {
            trim_at(&store, now() + days * DAY_MS).await.unwrap();
            let oldest = sqlx::query_scalar::<_, i64>("SELECT min(seq) FROM outbox");
            assert_eq!(
                oldest.fetch_one(store.reader()).await.unwrap(),
                expected,
                "after {days} days"
            );
        }
    }
}
