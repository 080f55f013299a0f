//! Each node's health over time.

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Serialize};
use towpath_node::lock;
use towpath_wire::{
    Name,
    health::{Health, Host, SubscriptionHealth},
};
use utoipa::ToSchema;

use super::{
    Ledger, Time, cut,
    db::{Sql, row, sql},
    exceptions::{self, Fault},
    verifications,
};

/// The worst lag, and the largest backlog of a node, in one stretch of time.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Delay {
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) lag_seconds: u64,
    pub(crate) backlog: u64,
}

impl Ledger {
    pub(super) fn of_health(&self, node: &Name, health: &Health, at: Time) -> Vec<Sql> {
        let all = &health.subscriptions;
        let lag = all.iter().map(|one| one.lag_seconds).max().unwrap_or(0);
        let backlog = all.iter().fold(0, |sum, one| one.backlog.saturating_add(sum));
        let host = health
            .host
            .as_ref()
            .filter(|host| lock(&self.sampled).insert(node.clone(), host.at) != Some(host.at));
        let host = host.and_then(|host| serde_json::to_string(host).ok());
        let mut statements = self.db.insert_new("samples").values([row![node, at, lag, backlog, host]]);

        for outage in health.outages.iter().take(100) {
            let fault = Fault {
                kind: "outage",
                node: node.as_str(),
                share: "",
                subscription: "",
                item: None,
                at: outage.from,
            };
            let id = super::id(&[node, &outage.from]);
            let words = ["", &cut(&outage.cause, 2000), "reconnected"];
            statements.extend(exceptions::note(&self.db, &id, &fault, words, Some(outage.until)));
        }
        for verification in all.iter().filter_map(|one| one.last_verify.as_ref()) {
            statements.extend(verifications::of_result(&self.db, node, verification, None));
        }
        let feeds = |fails: fn(&SubscriptionHealth) -> bool| {
            all.iter().filter(|one| fails(one)).map(|one| (&*one.name, &*one.from)).collect()
        };
        statements.extend(exceptions::clear(
            node,
            "transfer",
            feeds(|one| one.retrying > 0 || one.parked > 0),
            at,
        ));
        statements.extend(exceptions::clear(node, "verification", feeds(|one| one.different > 0), at));
        statements.push(verifications::cut_short(node, health.started_at));
        statements
    }

    /// The last sample of each stretch of so many milliseconds, oldest first.
    pub(crate) async fn hosts(&self, node: &Name, since: Time, step: i64) -> Result<Vec<Host>> {
        #[derive(Deserialize)]
        struct Sample {
            #[serde(with = "ts_milliseconds")]
            at: Time,
            host: String,
        }
        let text = "SELECT at, host FROM samples JOIN (SELECT max(at) AS last FROM samples WHERE node = ? AND at >= ?
            AND host IS NOT NULL GROUP BY at - at % ?) AS stretches ON node = ? AND at = last ORDER BY at";
        let samples = self.db().await?.rows::<Sample>(sql!(text, node, since, step, node)).await?;
        samples
            .iter()
            .map(|sample| Ok(Host { at: sample.at, ..serde_json::from_str(&sample.host)? }))
            .collect()
    }

    /// Of one node or of all, oldest first.
    pub(crate) async fn delays(&self, node: Option<&Name>, since: Time, step: i64) -> Result<Vec<Delay>> {
        let find = sql!(
            "SELECT max(at) AS at, max(lag_seconds) AS lag_seconds, max(backlog) AS backlog FROM samples WHERE at >= ?",
            since
        );
        let find = find.then(node.map(|node| sql!("AND node = ?", node)));
        self.db()
            .await?
            .rows(find.then([sql!("GROUP BY samples.at - samples.at % ? ORDER BY 1", step)]))
            .await
    }
}
