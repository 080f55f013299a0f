//! Each node's health over time.

use towpath_node::lock;
use towpath_wire::{
    Name,
    health::{Health, SubscriptionHealth},
};

use super::{
    Ledger, Time,
    db::{Sql, row},
    exceptions::{self, ExceptionOrigin},
    verifications,
};
use crate::directory::Register;

impl Ledger {
    pub(super) fn health_statements(
        &self,
        node: &Name,
        health: &Health,
        register: &Register,
        at: Time,
    ) -> Vec<Sql> {
        let subscriptions = &health.subscriptions;
        let lag = subscriptions
            .iter()
            .map(|feed| feed.lag_seconds)
            .max()
            .unwrap_or(0);
        let backlog = subscriptions
            .iter()
            .fold(0, |sum, feed| feed.backlog.saturating_add(sum));
        let host = health.host.as_ref().filter(|host| {
            lock(&self.last_sample_at).insert(node.clone(), host.at) != Some(host.at)
        });
        let host = host.and_then(|host| serde_json::to_string(host).ok());
        let mut statements = self
            .db
            .insert_or_ignore("samples")
            .values([row![node, at, lag, backlog, host]]);

        if let Some(handover_at) = register.last_handover(node.as_str(), at) {
            let is_received = |share: &&str| {
                share
                    .parse()
                    .is_ok_and(|share| register.receives(node, &share))
            };
            let receives = Vec::from_iter(
                subscriptions
                    .iter()
                    .map(|feed| feed.from.as_str())
                    .filter(is_received),
            );
            statements.extend(exceptions::split_at_handover(
                &self.db,
                node,
                handover_at,
                &receives,
            ));
        }
        for outage in health.outages.iter().take(100) {
            let origin = ExceptionOrigin {
                kind: "outage",
                node: node.as_str(),
                share: "",
                subscription: "",
                item: None,
                at: outage.from,
            };
            let id = super::row_id(&[node, &outage.from]);
            let cause = outage.cause.shortened(2000);
            statements.extend(exceptions::insert(
                &self.db,
                &id,
                &origin,
                "",
                &cause,
                "reconnected",
                Some(outage.until),
            ));
        }
        for verification in subscriptions
            .iter()
            .filter_map(|feed| feed.last_verify.as_ref())
        {
            statements.extend(verifications::result_statements(
                &self.db,
                node,
                verification,
                None,
                register,
                at,
            ));
        }
        let feeds = |fails: fn(&SubscriptionHealth) -> bool| {
            subscriptions
                .iter()
                .filter(|feed| fails(feed))
                .map(|feed| (&*feed.name, &*feed.from))
                .collect()
        };
        statements.extend(exceptions::clear_resolved(
            node,
            "transfer",
            feeds(|feed| feed.backlog > 0 || feed.parked > 0 || feed.retrying > 0),
            at,
        ));
        statements.extend(exceptions::clear_resolved(
            node,
            "verification",
            feeds(|feed| feed.different > 0),
            at,
        ));
        statements.push(verifications::fail_interrupted(node, health.started_at));
        statements
    }
}
