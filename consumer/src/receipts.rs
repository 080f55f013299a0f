//! Sends receipts, as few messages at a time as they fit in.

use std::sync::Mutex;

use towpath_config::Subscription;
use towpath_node::{Post, lock};
use towpath_wire::{Body, Epoch, Receipt, Receipts, ShareId, Tally};

const MESSAGE_BYTES: usize = 512 << 10;

pub(crate) fn send(
    post: &Post,
    share: &ShareId,
    subscription: &Subscription,
    tally: Option<&Mutex<Tally>>,
    receipts: Vec<(Option<Epoch>, Receipt)>,
) {
    let tally = tally.map(|tally| {
        let mut tally = lock(tally);
        receipts.iter().for_each(|(_, receipt)| tally.count(receipt));
        *tally
    });
    let mut messages: Vec<(usize, Receipts)> = Vec::new();
    for (epoch, receipt) in receipts {
        if messages.last().is_none_or(|(weight, last)| last.epoch != epoch || *weight > MESSAGE_BYTES) {
            let (share, group) = (
                share.share.clone(),
                subscription.to_folder().and_then(|into| into.group.as_ref()).map(|group| group.name.clone()),
            );
            messages.push((
                0,
                Receipts { share, subscription: subscription.id(), group, epoch, items: Vec::new(), tally },
            ));
        }
        if let Some((weight, message)) = messages.last_mut() {
            let text = receipt.path.as_ref().map_or(0, |path| path.as_bytes().len());
            // JSON may take eight bytes to spell one.
            *weight += 100 + 8 * (text + receipt.reason.as_ref().map_or(0, String::len));
            message.items.push(receipt);
        }
    }
    for (_, message) in messages {
        post.tell(&share.source, Body::Receipts(message));
    }
}
