//! Who has sent no receipt for an item, and what is known of why. No reason here says that anybody has the item.

use towpath_wire::{RelPath, Selector, health::SubscriptionHealth};
use towpath_words::Voice;

use super::nodes::Node;
use crate::{
    alerts::readings::is_stalled,
    ledger::{Delivery, Item, Lacking},
};

/// What is known of the subscribers now.
pub(super) struct Subscribers<'a> {
    pub(super) nodes: &'a [Node],
    /// The nodes whose outboxes the ledger is still catching up with.
    pub(super) behind: &'a [String],
    pub(super) voice: Voice,
}

impl Subscribers<'_> {
    /// `versions` are other changes of the item's path.
    pub(super) fn lacking(&self, item: &Item, versions: &[Item]) -> Vec<Lacking> {
        let mut all = Vec::new();
        // A first load is one subscription's alone.
        for node in self.nodes.iter().filter(|_| item.op != "load") {
            let subscriptions = node.health.subscriptions.iter().filter(|one| one.from == item.share);
            for subscription in subscriptions.filter(|one| delivery(item, node, one).is_none()) {
                let (state, why) = self
                    .not_wanted(item, subscription)
                    .or_else(|| self.replaced(item, versions, node, subscription))
                    .unwrap_or_else(|| self.unanswered(item, node, subscription));
                all.push(Lacking {
                    node: node.name.clone(),
                    subscription: subscription.name.clone(),
                    is_settled: state != "waiting",
                    state: state.into(),
                    why,
                });
            }
        }
        all
    }

    fn not_wanted(&self, item: &Item, subscription: &SubscriptionHealth) -> Option<(&'static str, String)> {
        let selector = Selector::new(subscription.filter.clone()).ok().filter(|_| item.op != "rows");
        if selector
            .zip(RelPath::new(&item.path).ok())
            .is_some_and(|(selector, path)| !selector.selects(&path))
        {
            return Some(("skipped", self.voice.say("Its filter leaves this file out.").into()));
        }
        let group = subscription.group.as_ref()?;
        let members =
            self.nodes.iter().flat_map(|node| node.health.subscriptions.iter().map(move |one| (node, one)));
        let mut members =
            members.filter(|(_, one)| one.from == item.share && one.group.as_ref() == Some(group));
        let is_done = members.any(|(node, one)| delivery(item, node, one).is_some_and(Delivery::has_arrived));
        is_done.then(|| {
            ("skipped", self.voice.count("It is in the group {n}, and one member is enough.", group))
        })
    }

    fn replaced(
        &self,
        item: &Item,
        versions: &[Item],
        node: &Node,
        subscription: &SubscriptionHealth,
    ) -> Option<(&'static str, String)> {
        let later = versions.iter().filter(|later| later.id > item.id && item.op != "rows");
        let (later, receipt) =
            later.filter_map(|later| Some((later, delivery(later, node, subscription)?))).next()?;
        let voice = self.voice;
        let (state, why) = match later.op.as_str() {
            "remove" if item.op == "put" => (
                "superseded",
                voice.say("It was deleted at the source, and this node never had this version."),
            ),
            _ if receipt.has_arrived() => {
                ("superseded", voice.say("A later version took its place, and the node has that."))
            }
            _ => (
                "no receipt",
                voice.say("A later version took its place, and the node does not have that either."),
            ),
        };
        Some((state, why.into()))
    }

    fn unanswered(
        &self,
        item: &Item,
        node: &Node,
        subscription: &SubscriptionHealth,
    ) -> (&'static str, String) {
        let voice = self.voice;
        let problem = subscription.problems.first().filter(|_| is_stalled(subscription));
        let why = if !node.is_current() {
            voice.count("The node has been silent since {n}.", voice.time(node.heard_at))
        } else if self.behind.contains(&node.name) {
            voice.say("The ledger is still catching up with this node's receipts.").into()
        } else if node.heard_at < item.at {
            voice.say("The node has not been heard since this was announced.").into()
        } else if let Some(problem) = problem {
            voice.cause(problem)
        } else if subscription.backlog > 0 {
            voice.count("No receipt has come yet. Its backlog is {n}.", subscription.backlog)
        } else if subscription.position >= item.seq {
            let why = voice.say("It has passed this point without a receipt. It may have started later, or been brought up to date by a later change or a comparison. Verify it to be sure.");
            return ("no receipt", why.into());
        } else {
            voice.say("No receipt has come yet.").into()
        };
        ("waiting", why)
    }
}

fn delivery<'a>(item: &'a Item, node: &Node, subscription: &SubscriptionHealth) -> Option<&'a Delivery> {
    item.deliveries.iter().find(|one| one.node == node.name && one.subscription == subscription.name)
}
