//! Who has sent no receipt for an item, and what is known of why. No reason here says that anybody has the item.

use std::collections::BTreeSet;

use axum::Json;
use towpath_node::api::Answer;
use towpath_wire::{Name, RelPath, Selector, ShareId, health::SubscriptionHealth};
use towpath_words::Voice;

use super::nodes::{self, NodeOverview};
use crate::{
    access_scope::AccessScope,
    alerts::readings::{is_barred, is_stalled},
    console::access::ViewerCaller,
    ledger::{ItemDelivery, LedgerItem, MissingReceipt},
};

/// What is known of the subscribers now.
pub(super) struct SubscriberStates {
    nodes: Vec<NodeOverview>,
    /// The nodes of other organisations that receive a share of the caller's. Nothing else is told of those.
    outside: BTreeSet<(ShareId, Name)>,
    /// The nodes whose outboxes the ledger is still catching up with.
    behind: Vec<String>,
    scope: AccessScope,
    voice: Voice,
}

impl SubscriberStates {
    pub(super) async fn as_seen_by(caller: &ViewerCaller) -> Answer<Self> {
        let Json(nodes) = nodes::list(caller.clone()).await;
        let outside = caller.board().await.outside_receivers();
        let behind = caller.ledger().nodes_behind().await?;
        Ok(Self {
            nodes,
            outside,
            behind,
            scope: caller.scope.clone(),
            voice: caller.voice,
        })
    }

    pub(super) fn shares_of(&self, node: &Name) -> Vec<ShareId> {
        let own = self.nodes.iter().filter(|own| own.name == node.as_str());
        let own = own
            .flat_map(|own| &own.health.subscriptions)
            .flat_map(|own| own.from.parse());
        let outside = self.outside.iter().filter(|(_, receiver)| receiver == node);
        own.chain(outside.map(|(share, _)| share.clone())).collect()
    }

    /// `versions` are other changes of the item's path.
    pub(super) fn missing_receipts(
        &self,
        item: &LedgerItem,
        versions: &[LedgerItem],
    ) -> Vec<MissingReceipt> {
        let mut all = Vec::new();
        for node in self.nodes.iter().filter(|_| item.is_for_all_subscribers()) {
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

    fn missing_outside(&self, item: &LedgerItem) -> impl Iterator<Item = MissingReceipt> {
        // The receipts for an item from before its producer came to the organisation are not in the scope.
        let is_own = |share: &ShareId| {
            self.scope
                .has_node_since(&share.source)
                .is_none_or(|since| since <= item.announce_time())
        };
        let share = item
            .share
            .parse::<ShareId>()
            .ok()
            .filter(|share| item.is_for_all_subscribers() && is_own(share));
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
                    .voice
                    .say("It has sent no receipt. Only its own organisation can see why.")
                    .into(),
                is_settled: false,
            })
    }

    fn skipped_reason(
        &self,
        item: &LedgerItem,
        subscription: &SubscriptionHealth,
    ) -> Option<(&'static str, String)> {
        let selector = Selector::new(subscription.filter.clone())
            .ok()
            .filter(|_| item.op != "rows");
        if selector
            .zip(RelPath::new(&item.path).ok())
            .is_some_and(|(selector, path)| !selector.selects(&path))
        {
            return Some((
                "skipped",
                self.voice.say("Its filter leaves this file out.").into(),
            ));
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
        is_done.then(|| {
            (
                "skipped",
                self.voice
                    .count("It is in the group {n}, and one member is enough.", group),
            )
        })
    }

    fn superseded_reason(
        &self,
        item: &LedgerItem,
        versions: &[LedgerItem],
        node: &NodeOverview,
        subscription: &SubscriptionHealth,
    ) -> Option<(&'static str, String)> {
        let later = versions
            .iter()
            .filter(|later| later.id > item.id && item.op != "rows");
        let (later, receipt) = later
            .filter_map(|later| Some((later, delivery(later, node, subscription)?)))
            .next()?;
        let voice = self.voice;
        let (state, why) = match later.op.as_str() {
            "remove" if item.op == "put" => (
                "superseded",
                voice.say("It was deleted at the source, and this node never had this version."),
            ),
            _ if receipt.has_arrived() => (
                "superseded",
                voice.say("A later version took its place, and the node has that."),
            ),
            _ => (
                "no receipt",
                voice
                    .say("A later version took its place, and the node does not have that either."),
            ),
        };
        Some((state, why.into()))
    }

    fn pending_reason(
        &self,
        item: &LedgerItem,
        node: &NodeOverview,
        subscription: &SubscriptionHealth,
    ) -> (&'static str, String) {
        let voice = self.voice;
        let problem = subscription
            .problems
            .first()
            .filter(|_| is_stalled(subscription));
        let why = if !node.is_current() {
            voice.count(
                "The node has been silent since {n}.",
                voice.time(node.heard_at),
            )
        } else if self.behind.contains(&node.name) {
            voice
                .say("The ledger is still catching up with this node's receipts.")
                .into()
        } else if node.heard_at < item.at {
            voice
                .say("The node has not been heard since this was announced.")
                .into()
        } else if is_barred(subscription) {
            return (
                "no receipt",
                voice.say("It is not approved for this share now.").into(),
            );
        } else if let Some(problem) = problem {
            voice.cause(problem)
        } else if subscription.backlog > 0 {
            voice.count(
                "No receipt has come yet. Its backlog is {n}.",
                subscription.backlog,
            )
        } else if subscription.position >= item.seq {
            let why = voice.say("It has passed this point without a receipt. It may have started later, or been brought up to date by a later change or a comparison. Verify it to be sure.");
            return ("no receipt", why.into());
        } else {
            voice.say("No receipt has come yet.").into()
        };
        ("waiting", why)
    }
}

fn delivery<'a>(
    item: &'a LedgerItem,
    node: &NodeOverview,
    subscription: &SubscriptionHealth,
) -> Option<&'a ItemDelivery> {
    item.deliveries
        .iter()
        .find(|delivery| delivery.node == node.name && delivery.subscription == subscription.name)
}
