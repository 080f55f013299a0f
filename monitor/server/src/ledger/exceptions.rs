//! What went wrong, and how each was handled.

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use serde::{Deserialize, Serialize};
use towpath_wire::Name;
use utoipa::ToSchema;

use super::{
    Ledger, Time,
    db::{Db, Sql, row, sql},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Exception {
    pub(crate) id: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) node: String,
    /// transfer, verification or outage.
    pub(crate) kind: String,
    pub(crate) share: String,
    pub(crate) subscription: String,
    /// The transfer that it is about.
    pub(crate) item: Option<i64>,
    pub(crate) subject: String,
    pub(crate) cause: String,
    /// While it lasts: retrying, parked or different. Then: saved, unchanged, superseded, repaired, reconnected or cleared.
    pub(crate) handling: String,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) ended_at: Option<Time>,
    pub(crate) retried_by: Option<String>,
}

pub(super) struct Fault<'a> {
    pub(super) kind: &'static str,
    pub(super) node: &'a str,
    pub(super) share: &'a str,
    pub(super) subscription: &'a str,
    pub(super) item: Option<i64>,
    pub(super) at: Time,
}

/// Records one, unless it is known.
pub(super) fn note(
    db: &Db,
    id: &str,
    fault: &Fault,
    [subject, cause, handling]: [&str; 3],
    ended_at: Option<Time>,
) -> Vec<Sql> {
    let Fault { kind, node, share, subscription, item, at } = *fault;
    let row = row![
        id,
        at,
        node,
        kind,
        share,
        subscription,
        item,
        subject,
        cause,
        handling,
        at,
        ended_at,
        None::<&str>
    ];
    db.insert_new("exceptions").values([row])
}

/// Records one, or that it has failed again.
pub(super) fn begin(
    db: &Db,
    id: &str,
    fault: &Fault,
    subject: &str,
    cause: &str,
    handling: &str,
) -> Vec<Sql> {
    let text = "UPDATE exceptions SET cause = ?, handling = ?, failed_at = ?, ended_at = NULL
        WHERE id = ? AND coalesce(ended_at, failed_at) <= ?";
    [
        note(db, id, fault, [subject, cause, handling], None),
        vec![sql!(text, cause, handling, fault.at, id, fault.at)],
    ]
    .concat()
}

pub(super) fn end(id: &str, handling: &str, at: Time) -> Sql {
    sql!("UPDATE exceptions SET handling = ?, ended_at = ? WHERE id = ?", handling, at, id)
}

/// Ends a node's exceptions of one kind that no receipt has ended, but for those of the feeds that still fail.
/// A receipt may be lost, and an operator may drop what is parked.
pub(super) fn clear(
    node: &Name,
    kind: &'static str,
    still_failing: Vec<(&str, &str)>,
    at: Time,
) -> Option<Sql> {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ? WHERE node = ? AND ended_at IS NULL AND kind = ? AND failed_at < ?";
    // The node may have looked at itself a little before it sent the report.
    let clear = sql!(text, at, node, kind, at - chrono::TimeDelta::seconds(5));
    let spare = still_failing
        .iter()
        .map(|(name, share)| sql!("AND NOT (subscription = ? AND share = ?)", *name, *share));
    (still_failing.len() < 200).then(|| clear.then(spare))
}

impl Ledger {
    /// Newest first.
    pub(crate) async fn exceptions(
        &self,
        node: Option<&Name>,
        only_open: bool,
        until: Option<Time>,
        limit: u32,
    ) -> Result<Vec<Exception>> {
        let find = sql!(
            "SELECT * FROM exceptions WHERE at < ?",
            until.map_or(i64::MAX, |until| until.timestamp_millis())
        )
        .then(node.map(|node| sql!("AND node = ?", node)))
        .then(only_open.then(|| sql!("AND ended_at IS NULL")));
        self.db().await?.rows(find.then([sql!("ORDER BY at DESC, id LIMIT ?", i64::from(limit))])).await
    }

    /// The ids of a node's parked transfers: those with these paths, or all.
    pub(crate) async fn open_exceptions(&self, node: &Name, paths: Option<&[String]>) -> Result<Vec<String>> {
        let find = sql!(
            "SELECT * FROM exceptions WHERE node = ? AND ended_at IS NULL AND handling = 'parked' LIMIT 100000",
            node
        );
        let all = self.db().await?.rows::<Exception>(find).await?.into_iter();
        Ok(all
            .filter(|one| paths.is_none_or(|paths| paths.contains(&one.subject)))
            .map(|one| one.id)
            .collect())
    }

    pub(crate) async fn note_retry(&self, ids: &[String], by: &str) -> Result<()> {
        let notes = ids
            .chunks(500)
            .map(|some| sql!("UPDATE exceptions SET retried_by = ? WHERE id IN", by).then([Sql::list(some)]));
        self.db().await?.commit(notes.collect()).await
    }
}
