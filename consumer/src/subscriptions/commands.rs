//! The commands `towpath verify` and `towpath forget`: finds the subscriptions that they mean.

use std::sync::Arc;

use anyhow::Result;
use towpath_node::commands::ReplySender;
use towpath_wire::command::CommandReply;
use towpath_wire::{Cause, ShareId, cause};

use super::subscriber::{RunningSubscribers, Subscriber};

/// `selection` is a subscription's id or `from`, perhaps followed by `/<share>`. `None` means all.
pub(crate) async fn verify(
    subscribers: &RunningSubscribers,
    selection: Option<&str>,
    repair: bool,
    replies: &ReplySender,
) -> Result<()> {
    let (name, share) = match selection.and_then(|feed| feed.split_once('/')) {
        Some((name, share)) => (Some(name), Some(share)),
        None => (selection, None),
    };
    let all = subscribers.members();
    let mut selected: Vec<_> = all
        .iter()
        .filter(|subscriber| name.is_none_or(|name| subscriber.is_named(name)))
        .cloned()
        .collect();
    if selected.is_empty() {
        return replies
            .send(CommandReply::UsageError(none_selected(name, &all)))
            .await;
    }
    // Several subscriptions may have the same `from`, but a feed's name has the id of just one.
    let has_id = |subscriber: &Arc<Subscriber>| Some(&*subscriber.settings.id()) == name;
    if share.is_some() && selected.iter().any(has_id) {
        selected.retain(has_id);
    }
    let why_no_listing = selected
        .iter()
        .find_map(|subscriber| subscriber.source().why_no_listing.clone());
    selected.retain(|subscriber| subscriber.source().has_listing());
    if let Some(why) = why_no_listing
        && selected.is_empty()
    {
        return replies.send(CommandReply::UsageError(why)).await;
    }
    for subscriber in selected {
        subscriber.verify(share, repair, replies).await?;
    }
    Ok(())
}

fn none_selected(name: Option<&str>, all: &[Arc<Subscriber>]) -> Cause {
    if all.is_empty() {
        return cause!(
            "no-running-subscription",
            "this node has no subscription that runs; see `towpath status`, or run this on the subscriber's side"
        );
    }
    let ids = Vec::from_iter(all.iter().map(|subscriber| subscriber.settings.id()));
    cause!(
        "no-such-subscription",
        "this node has no subscription {name}; it has {names}",
        name = format!("{:?}", name.unwrap_or_default()),
        names = ids.join(", ")
    )
}

/// Makes every subscription that has found the share through a `*` stop expecting it.
pub(crate) async fn forget(
    subscribers: &RunningSubscribers,
    share: &ShareId,
    replies: &ReplySender,
) -> Result<()> {
    let mut count = 0;
    for subscriber in subscribers.members() {
        if subscriber.retire(share).await {
            count += 1;
        }
    }
    if count == 0 {
        let why = format!("no subscription with * has found {share}; see `towpath status`");
        return replies.send(CommandReply::UsageError(why.into())).await;
    }
    replies.send(CommandReply::Changed(count)).await
}
