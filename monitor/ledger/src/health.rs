//! Records a node's health report: a sample for the charts, its broker outages, its last
//! verifications, and the end of the exceptions that it no longer reports.

use std::collections::HashMap;
use std::sync::Mutex;

use chrono::{DateTime, Utc};
use towpath_access::RegistryFacts;
use towpath_runtime::lock;
use towpath_wire::Name;
use towpath_wire::health::{HealthReport, ReportedOutage, SubscriptionHealth};

use crate::columns::row_id;
use crate::db::{LedgerDb, Sql, row};
use crate::exceptions::{self, ExceptionOrigin};
use crate::verifications;

/// No more outages than this are recorded from one report.
const MAX_OUTAGES: usize = 100;

/// For each node, the time of the last sample of its machine that was recorded. Several reports
/// may carry the same sample, and only the first is stored with it.
#[derive(Default)]
pub(crate) struct RecordedHostSamples(Mutex<HashMap<Name, DateTime<Utc>>>);

impl RecordedHostSamples {
    /// Notes a sample, and returns whether it differs from the node's last one.
    fn insert(&self, node: &Name, sampled_at: DateTime<Utc>) -> bool {
        lock(&self.0).insert(node.clone(), sampled_at) != Some(sampled_at)
    }

    /// Forgets all samples. Call it after a failed commit, which has not stored the latest ones.
    pub(crate) fn forget_all(&self) {
        lock(&self.0).clear();
    }

    /// Forgets the nodes that have no sample after `time`, so that the map stays small.
    pub(crate) fn forget_until(&self, time: DateTime<Utc>) {
        lock(&self.0).retain(|_, sampled_at| *sampled_at > time);
    }
}

/// Returns the statements that record a report which the node sent at `at`.
pub(crate) fn health_statements(
    db: &LedgerDb,
    host_samples: &RecordedHostSamples,
    node: &Name,
    health: &HealthReport,
    registry: &dyn RegistryFacts,
    at: DateTime<Utc>,
) -> Vec<Sql> {
    let feeds = &health.subscriptions;
    let mut statements = insert_sample(db, host_samples, node, health, at);
    if let Some(handover_at) = registry.last_handover(node.as_str(), at) {
        let is_received = |share: &&str| {
            share
                .parse()
                .is_ok_and(|share| registry.receives(node, &share))
        };
        let shares = feeds.iter().map(|feed| feed.from.as_str());
        let received = Vec::from_iter(shares.filter(is_received));
        statements.extend(exceptions::split_at_handover(
            db,
            node,
            handover_at,
            &received,
        ));
    }
    for outage in health.outages.iter().take(MAX_OUTAGES) {
        statements.extend(insert_outage(db, node, outage));
    }
    for result in feeds.iter().filter_map(|feed| feed.last_verify.as_ref()) {
        statements.extend(verifications::result_statements(
            db, node, result, None, registry, at,
        ));
    }
    let with_unfinished_items = feeds_where(feeds, |feed| {
        feed.backlog > 0 || feed.parked > 0 || feed.retrying > 0
    });
    statements.extend(exceptions::clear_resolved(
        node,
        "transfer",
        with_unfinished_items,
        at,
    ));
    let with_differences = feeds_where(feeds, |feed| feed.differences > 0);
    statements.extend(exceptions::clear_resolved(
        node,
        "verification",
        with_differences,
        at,
    ));
    statements.push(verifications::fail_interrupted(node, health.started_at));
    statements
}

/// Stores the node's worst lag and its whole backlog, and the sample of its machine if that is new.
fn insert_sample(
    db: &LedgerDb,
    host_samples: &RecordedHostSamples,
    node: &Name,
    health: &HealthReport,
    at: DateTime<Utc>,
) -> Vec<Sql> {
    let feeds = &health.subscriptions;
    let lag = feeds.iter().map(|feed| feed.lag_seconds).max().unwrap_or(0);
    let backlog = feeds
        .iter()
        .map(|feed| feed.backlog)
        .fold(0, u64::saturating_add);
    let host_json = match &health.host {
        Some(host) if host_samples.insert(node, host.at) => serde_json::to_string(host).ok(),
        _ => None,
    };
    db.insert_or_ignore("samples")
        .values([row![node, at, lag, backlog, host_json]])
}

/// Stores a time without a broker as an exception that has ended already.
fn insert_outage(db: &LedgerDb, node: &Name, outage: &ReportedOutage) -> Vec<Sql> {
    let origin = ExceptionOrigin {
        kind: "outage",
        node: node.as_str(),
        share: "",
        subscription: "",
        item: None,
        at: outage.from,
    };
    let id = row_id(&[node, &outage.from]);
    let cause = outage.cause.truncated(2000);
    exceptions::insert(
        db,
        &id,
        &origin,
        "",
        &cause,
        "reconnected",
        Some(outage.until),
    )
}

/// Returns the subscription and the share of each feed that meets the condition.
fn feeds_where(
    feeds: &[SubscriptionHealth],
    condition: fn(&SubscriptionHealth) -> bool,
) -> Vec<(&str, &str)> {
    feeds
        .iter()
        .filter(|feed| condition(feed))
        .map(|feed| (&*feed.name, &*feed.from))
        .collect()
}
