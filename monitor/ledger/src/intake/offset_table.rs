//! Reads and writes the table `outbox_offsets`, which has each node's [`OutboxOffset`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::Name;

use super::offset::OutboxOffset;
use crate::db::{LedgerDb, Sql, row, sql};

#[derive(Deserialize)]
struct StoredOffset {
    node: Name,
    /// The offset in each epoch, as a JSON list.
    marks: String,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    is_behind: i64,
}

/// Returns an offset for each of the nodes. One of which nothing is stored gets the offset before
/// its first message.
pub(super) async fn load_offsets(
    db: &LedgerDb,
    nodes: BTreeSet<&Name>,
) -> Result<BTreeMap<Name, OutboxOffset>> {
    let mut offsets = BTreeMap::from_iter(
        nodes
            .iter()
            .map(|&node| (node.clone(), OutboxOffset::default())),
    );
    if nodes.is_empty() {
        return Ok(offsets);
    }
    let query = sql!("SELECT * FROM outbox_offsets WHERE node IN").append([Sql::list(nodes)]);
    for stored in db.rows::<StoredOffset>(query).await? {
        let offset = OutboxOffset {
            last_by_epoch: serde_json::from_str(&stored.marks)?,
            at: stored.at,
            is_behind: stored.is_behind != 0,
        };
        offsets.insert(stored.node, offset);
    }
    Ok(offsets)
}

/// Returns the statements that store these offsets.
pub(super) fn offset_statements<'a>(
    offsets: impl Iterator<Item = (&'a Name, &'a OutboxOffset)>,
) -> Result<Vec<Sql>> {
    let mut rows = Vec::new();
    for (node, offset) in offsets {
        let marks = serde_json::to_string(&offset.last_by_epoch)?;
        rows.push(row![node, marks, offset.at, i64::from(offset.is_behind)]);
    }
    Ok(sql!("REPLACE INTO outbox_offsets").values(rows))
}
