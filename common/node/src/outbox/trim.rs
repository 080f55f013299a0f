//! Bounds the outbox by age and size.

use std::time::Duration;

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_store::{Store, now};
use towpath_wire::outbox::OUTBOX_RETENTION;

use crate::every;

const DAY: i64 = 86_400_000;

struct Bound {
    age: i64,
    bytes: i64,
}

/// For the messages that all readers have. They are kept for a monitor that is new, or is restored from a backup.
const READ: Bound = Bound {
    age: OUTBOX_RETENTION.num_milliseconds(),
    bytes: 256 << 20,
};
/// For those that the broker or some monitor lacks. A monitor that is silent for this long is forgotten.
const UNREAD: Bound = Bound {
    age: 90 * DAY,
    bytes: 2 << 30,
};

pub(crate) async fn trim(store: Store) -> Result<()> {
    let mut minutes = every(Duration::from_secs(60), DateTime::UNIX_EPOCH);
    while minutes.next().await.is_some() {
        trim_at(&store, now()).await?;
    }
    Ok(())
}

async fn trim_at(store: &Store, now: i64) -> Result<()> {
    let sql = "WITH newest AS (SELECT seq, total_bytes FROM outbox ORDER BY seq DESC LIMIT 1),
            readers AS (SELECT coalesce(min(seq), 0) AS upto FROM outbox_readers WHERE name = '' OR seen_at >= ?3)
        SELECT seq, (SELECT min(seq) FROM outbox) FROM outbox
        WHERE seq = (SELECT seq FROM newest) OR iif(seq <= (SELECT upto FROM readers),
            committed_at >= ?1 AND total_bytes > (SELECT total_bytes FROM newest) - ?2,
            committed_at >= ?3 AND total_bytes > (SELECT total_bytes FROM newest) - ?4)
        ORDER BY seq LIMIT 1";
    let query = sqlx::query_as(sql)
        .bind(now - READ.age)
        .bind(READ.bytes)
        .bind(now - UNREAD.age)
        .bind(UNREAD.bytes);
    let (first_kept, oldest): (i64, i64) = query.fetch_one(store.reader()).await?;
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

    use super::{
        super::{BROKER, insert, note_reader},
        *,
    };

    #[tokio::test]
    async fn a_message_that_a_monitor_lacks_outlasts_those_that_it_has() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store.migrate("node", &crate::MIGRATIONS).await.unwrap();
        store
            .commit([(); 5].map(|()| insert(None, &Body::Barrier)))
            .await
            .unwrap();
        store
            .commit([note_reader(BROKER, 5), note_reader("monitor", 2)])
            .await
            .unwrap();
        for (days, oldest) in [(13, 1), (15, 3), (89, 3), (91, 5)] {
            trim_at(&store, now() + days * DAY).await.unwrap();
            let found = sqlx::query_scalar::<_, i64>("SELECT min(seq) FROM outbox")
                .fetch_one(store.reader());
            assert_eq!(found.await.unwrap(), oldest, "after {days} days");
        }
    }
}
