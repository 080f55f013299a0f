//! x

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, Utc, serde::ts_milliseconds};
use serde::Deserialize;
use towpath_wire::Name;

use super::offset::OutboxOffset;
use crate::ledger::db::{LedgerDb, Sql, sql};

/// A node of which nothing is known has an offset before its first message.
pub(super) async fn load_offsets(
    db: &LedgerDb,
    nodes: BTreeSet<&Name>,
) -> Result<BTreeMap<Name, OutboxOffset>> {
    #[derive(Deserialize)]
    struct StoredOffset {
        node: Name,
        marks: String,
        #[serde(with = "ts_milliseconds")]
        at: DateTime<Utc>,
        is_behind: i64,
    }
    let mut offsets = BTreeMap::from_iter(
        nodes
            .iter()
            .map(|&node| (node.clone(), OutboxOffset::default())),
    );
    if !nodes.is_empty() {
        let query = sql!("SELECT * FROM outbox_offsets WHERE node IN").append([Sql::list(nodes)]);
        for StoredOffset {
            node,
            marks,
            at,
            is_behind,
        } in db.rows(query).await?
        {
            offsets.insert(
                node,
                OutboxOffset {
                    marks: serde_json::from_str(&marks)?,
                    at,
                    is_behind: is_behind != 0,
                },
            );
        }
    }
    Ok(offsets)
}
