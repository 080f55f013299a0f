//! Puts receipts into the outbox, in the same transaction as the records that they report on.

use towpath_config::SubscriptionConfig;
use towpath_messaging::Outbox;
use towpath_store::Batch;
use towpath_wire::outbox::split_into_messages;
use towpath_wire::{Body, Epoch, Name, Receipt, Receipts, ShareId};

/// What all receipts of one feed have in common.
pub(crate) struct ReceiptHeader<'a> {
    pub(crate) share: &'a ShareId,
    pub(crate) subscription: String,
    pub(crate) group: Option<Name>,
}

impl<'a> ReceiptHeader<'a> {
    pub(crate) fn new(share: &'a ShareId, subscription: &SubscriptionConfig) -> Self {
        let group = subscription
            .folder_destination()
            .and_then(|into| into.group.as_ref());
        Self {
            share,
            subscription: subscription.id(),
            group: group.map(|group| group.name.clone()),
        }
    }

    /// Adds receipts, which are sent once `batch` is committed. Each comes with the epoch of its
    /// `seq`. A message has only one epoch, so a new message begins wherever the epoch changes.
    pub(crate) fn add(&self, batch: &mut Batch, receipts: Vec<(Option<Epoch>, Receipt)>) {
        let mut receipts = receipts.into_iter().peekable();
        while let Some(epoch) = receipts.peek().map(|(epoch, _)| epoch.clone()) {
            let of_epoch = std::iter::from_fn(|| receipts.next_if(|(other, _)| *other == epoch));
            for items in split_into_messages(of_epoch.map(|(_, receipt)| receipt)) {
                let message = Receipts {
                    share: self.share.share.clone(),
                    subscription: self.subscription.clone(),
                    group: self.group.clone(),
                    epoch: epoch.clone(),
                    items,
                };
                Outbox::add(batch, Some(&self.share.source), &Body::Receipts(message));
            }
        }
    }
}
