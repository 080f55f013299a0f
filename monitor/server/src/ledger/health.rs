//! Each node's health over time.

use towpath_node::lock;
use towpath_wire::{
    Name,
    health::{Health, SubscriptionHealth},
};

use super::{
    Ledger, Time,
    db::{Sql, row},
    exceptions::{self, Fault},
    verifications,
};
use crate::directory::Register;

impl Ledger {
    pub(super) fn of_health(
        &self,
        node: &Name,
        health: &Health,
        register: &Register,
        at: Time,
    ) -> Vec<Sql> {
        let all = &health.subscriptions;
        let lag = all.iter().map(|one| one.lag_seconds).max().unwrap_or(0);
        let backlog = all
            .iter()
            .fold(0, |sum, one| one.backlog.saturating_add(sum));
        let host = health
            .host
            .as_ref()
            .filter(|host| lock(&self.sampled).insert(node.clone(), host.at) != Some(host.at));
        let host = host.and_then(|host| serde_json::to_string(host).ok());
        let mut statements = self
            .db
            .insert_new("samples")
            .values([row![node, at, lag, backlog, host]]);

        if let Some(moved_at) = register.last_handover(node.as_str(), at) {
            let is_received = |share: &&str| {
                share
                    .parse()
                    .is_ok_and(|share| register.receives(node, &share))
            };
            let receives =
                Vec::from_iter(all.iter().map(|one| one.from.as_str()).filter(is_received));
            statements.extend(exceptions::hand_over(&self.db, node, moved_at, &receives));
        }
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
            let cause = outage.cause.shortened(2000);
            statements.extend(exceptions::note(
                &self.db,
                &id,
                &fault,
                "",
                &cause,
                "reconnected",
                Some(outage.until),
            ));
        }
        for verification in all.iter().filter_map(|one| one.last_verify.as_ref()) {
            statements.extend(verifications::of_result(
                &self.db,
                node,
                verification,
                None,
                register,
                at,
            ));
        }
        let feeds = |fails: fn(&SubscriptionHealth) -> bool| {
            all.iter()
                .filter(|one| fails(one))
                .map(|one| (&*one.name, &*one.from))
                .collect()
        };
        statements.extend(exceptions::clear(
            node,
            "transfer",
            feeds(|one| one.backlog > 0 || one.parked > 0 || one.retrying > 0),
            at,
        ));
        statements.extend(exceptions::clear(
            node,
            "verification",
            feeds(|one| one.different > 0),
            at,
        ));
        statements.push(verifications::cut_short(node, health.started_at));
        statements
    }
}
