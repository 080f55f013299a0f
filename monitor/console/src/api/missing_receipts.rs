//! Explains who has sent no receipt for an item, and what is known of the reason.
//!
//! The ledger never infers a delivery, so no explanation here says that a node has the item.

use std::collections::BTreeSet;

use axum::Json;
use towpath_access::AccessScope;
use towpath_alerts::readings::{is_stalled, lacks_access};
use towpath_http::api::ApiResult;
use towpath_ledger::{ItemDelivery, LedgerItem, MissingReceipt};
use towpath_wire::health::SubscriptionHealth;
use towpath_wire::{Name, RelPath, Selector, ShareId};
use towpath_words::Locale;

use super::nodes::{self, NodeOverview};
use crate::access::ViewerCaller;

/// What is known now of the subscribers in the caller's scope.
pub(super) struct SubscriberStates {
    nodes: Vec<NodeOverview>,
    /// The nodes of other organisations that receive one of the caller's shares. The caller learns
    /// nothing else of them.
    outside: BTreeSet<(ShareId, Name)>,
    /// The nodes whose outboxes the ledger is still catching up with.
    behind: Vec<String>,
    scope: AccessScope,
    locale: Locale,
}

impl SubscriberStates {
    pub(super) async fn as_seen_by(caller: &ViewerCaller) -> ApiResult<Self> {
        let Json(nodes) = nodes::list(caller.clone()).await;
        let outside = caller.alerts_view().await.outside_receivers();
        let behind = caller.ledger().nodes_behind().await?;
        Ok(Self {
            nodes,
            outside,
            behind,
            scope: caller.scope.clone(),
            locale: caller.locale,
        })
    }

    /// Returns the shares to which the node subscribes.
    pub(super) fn shares_of(&self, node: &Name) -> Vec<ShareId> {
        let own = self
            .nodes
            .iter()
            .filter(|known| known.name == node.as_str())
            .flat_map(|known| &known.health.subscriptions)
            .flat_map(|feed| feed.from.parse());
        let outside = self.outside.iter().filter(|(_, receiver)| receiver == node);
        own.chain(outside.map(|(share, _)| share.clone())).collect()
    }

    /// Lists the subscriptions that have sent no receipt for the item. `versions` are other changes
    /// of the item's path, newest first.
    pub(super) fn missing_receipts(
        &self,
        item: &LedgerItem,
        versions: &[LedgerItem],
    ) -> Vec<MissingReceipt> {
        let mut all = Vec::new();
        if !item.is_for_all_subscribers() {
            return all;
        }
        for node in &self.nodes {
            let subscriptions = node
                .health
                .subscriptions
                .iter()
                .filter(|feed| feed.from == item.share);
            for subscription in subscriptions.filter(|feed| delivery(item, node, feed).is_none()) {
                let (state, why) = self
                    .skipped_reason(item, subscription)
                    .or_else(|| self.superseded_reason(item, versions, node, subscription))
                    .unwrap_or_else(|| self.pending_reason(item, node, subscription));
                all.push(MissingReceipt {
                    node: node.name.clone(),
                    subscription: subscription.name.clone(),
                    is_settled: state != "waiting",
                    state: state.into(),
                    why,
                });
            }
        }
        all.extend(self.missing_outside(item));
        all
    }

    /// Lists the receivers in other organisations that have sent no receipt.
    fn missing_outside(&self, item: &LedgerItem) -> impl Iterator<Item = MissingReceipt> {
        // The receipts for an item from before its producer came to the organisation are not in the
        // scope, so they would look missing.
        let is_own = |share: &ShareId| {
            self.scope
                .owned_since(&share.source)
                .is_none_or(|since| since <= item.announce_time())
        };
        let share = item.share.parse::<ShareId>().ok().filter(is_own);
        let receivers = self
            .outside
            .iter()
            .filter(move |(of, _)| Some(of) == share.as_ref());
        let has_receipt = |node: &Name| {
            item.deliveries
                .iter()
                .any(|delivery| delivery.node == node.as_str())
        };
        receivers
            .filter(move |(_, node)| !has_receipt(node))
            .map(|(_, node)| MissingReceipt {
                node: node.to_string(),
                subscription: String::new(),
                state: "no receipt".into(),
                why: self
                    .locale
                    .say("It has sent no receipt. Only its own organisation can see why.")
                    .into(),
                is_settled: false,
            })
    }

    /// Returns a state and an explanation if the subscription need not get the item: its filter
    /// excludes the file, or another member of its group has it.
    fn skipped_reason(
        &self,
        item: &LedgerItem,
        subscription: &SubscriptionHealth,
    ) -> Option<(&'static str, String)> {
        if item.op != "rows"
            && let Ok(selector) = Selector::new(subscription.filter.clone())
            && let Ok(path) = RelPath::new(&item.path)
            && !selector.selects(&path)
        {
            let why = self.locale.say("Its filter leaves this file out.");
            return Some(("skipped", why.into()));
        }
        let group = subscription.group.as_ref()?;
        let members = self.nodes.iter().flat_map(|node| {
            node.health
                .subscriptions
                .iter()
                .map(move |feed| (node, feed))
        });
        let mut members = members
            .filter(|(_, feed)| feed.from == item.share && feed.group.as_ref() == Some(group));
        let is_done = members
            .any(|(node, feed)| delivery(item, node, feed).is_some_and(ItemDelivery::has_arrived));
        if !is_done {
            return None;
        }
        let why = self
            .locale
            .count("It is in the group {n}, and one member is enough.", group);
        Some(("skipped", why))
    }

    /// Returns a state and an explanation if the subscription has sent a receipt for a later
    /// version of the file.
    fn superseded_reason(
        &self,
        item: &LedgerItem,
        versions: &[LedgerItem],
        node: &NodeOverview,
        subscription: &SubscriptionHealth,
    ) -> Option<(&'static str, String)> {
        if item.op == "rows" {
            return None;
        }
        let later = versions.iter().filter(|later| later.id > item.id);
        let (later, receipt) = later
            .filter_map(|later| Some((later, delivery(later, node, subscription)?)))
            .next()?;
        let locale = self.locale;
        let (state, why) = match later.op.as_str() {
            "remove" if item.op == "put" => (
                "superseded",
                locale.say("It was deleted at the source, and this node never had this version."),
            ),
            _ if receipt.has_arrived() => (
                "superseded",
                locale.say("A later version took its place, and the node has that."),
            ),
            _ => (
                "no receipt",
                locale
                    .say("A later version took its place, and the node does not have that either."),
            ),
        };
        Some((state, why.into()))
    }

    /// Returns a state and the most likely explanation for an item that the subscription should
    /// have got.
    fn pending_reason(
        &self,
        item: &LedgerItem,
        node: &NodeOverview,
        subscription: &SubscriptionHealth,
    ) -> (&'static str, String) {
        let locale = self.locale;
        let problem = subscription
            .problems
            .first()
            .filter(|_| is_stalled(subscription));
        let why = if !node.is_current() {
            locale.count(
                "The node has been silent since {n}.",
                locale.time(node.heard_at),
            )
        } else if self.behind.contains(&node.name) {
            locale
                .say("The ledger is still catching up with this node's receipts.")
                .into()
        } else if node.heard_at < item.at {
            locale
                .say("The node has not been heard since this was announced.")
                .into()
        } else if lacks_access(subscription) {
            return (
                "no receipt",
                locale.say("It is not approved for this share now.").into(),
            );
        } else if let Some(problem) = problem {
            locale.cause(problem)
        } else if subscription.backlog > 0 {
            locale.count(
                "No receipt has come yet. Its backlog is {n}.",
                subscription.backlog,
            )
        } else if subscription.checkpoint >= item.seq {
            let why = locale.say("It has passed this point without a receipt. It may have started later, or been brought up to date by a later change or a comparison. Verify it to be sure.");
            return ("no receipt", why.into());
        } else {
            locale.say("No receipt has come yet.").into()
        };
        ("waiting", why)
    }
}

/// Returns the subscription's delivery of the item, if it has sent a receipt.
fn delivery<'a>(
    item: &'a LedgerItem,
    node: &NodeOverview,
    subscription: &SubscriptionHealth,
) -> Option<&'a ItemDelivery> {
    item.deliveries
        .iter()
        .find(|delivery| delivery.node == node.name && delivery.subscription == subscription.name)
}
