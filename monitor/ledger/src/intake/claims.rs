//! Drops what a node claims about shares and mailboxes that are not its own, so that it cannot
//! falsify another organisation's records.

use anyhow::Result;
use towpath_access::RegistryFacts;
use towpath_messaging::DirectoryView;
use towpath_wire::mail::ReceiptOrigin;
use towpath_wire::{Body, Message, Name, ShareId};

use crate::db::{LedgerDb, sql};
use crate::letters::totals::delivered_at;

/// Removes the messages that are in the name of another node's mailbox, and the receipts for a
/// share that their sender was never allowed to have.
pub(crate) async fn without_false_claims(
    db: &LedgerDb,
    messages: Vec<Message>,
    directory: &DirectoryView,
    registry: &dyn RegistryFacts,
) -> Result<Vec<Message>> {
    let mut kept = Vec::with_capacity(messages.len());
    for mut message in messages {
        // A resent message comes inside another message, and only the outer one was checked on
        // arrival.
        if directory.impersonation(&message).is_none()
            && !is_receipt_for_foreign_share(db, &message, directory, registry).await?
        {
            drop_false_recipients(&mut message, directory, registry);
            kept.push(message);
        }
    }
    Ok(kept)
}

/// Removes from a sender's trails the names of recipients that are not credible.
///
/// A sender names the node from which it has a receipt. A joined node can have answered only for
/// its own mailboxes, and no other node can have answered for those. Such a claim adds to that
/// node's totals, so it is believed only from a joined sender that was of the same organisation at
/// the time.
fn drop_false_recipients(
    message: &mut Message,
    directory: &DirectoryView,
    registry: &dyn RegistryFacts,
) {
    let Body::Trails(trails) = &mut message.body else {
        return;
    };
    let has_joined = |node: &Name| directory.directory.members.contains_key(node);
    let is_credible = |recipient: &ReceiptOrigin, at| match directory.owner(&recipient.mailbox) {
        Some(owner) => {
            *owner == recipient.node
                && has_joined(&message.source)
                && registry.organisation_at(owner, at)
                    == registry.organisation_at(&message.source, at)
        }
        None => !has_joined(&recipient.node),
    };
    for trail in &mut trails.letters {
        for step in &mut trail.steps {
            let at = delivered_at(step, trail.taken_at, message.sent_at);
            step.receipt_from
                .take_if(|recipient| !is_credible(recipient, at));
        }
    }
}

/// Returns whether the message has receipts for a share that its sender was never allowed to have.
/// True receipts may come after an approval has ended, or after an open share has come to need
/// approval.
async fn is_receipt_for_foreign_share(
    db: &LedgerDb,
    message: &Message,
    directory: &DirectoryView,
    registry: &dyn RegistryFacts,
) -> Result<bool> {
    let (Body::Receipts(receipts), Some(producer)) = (&message.body, &message.to) else {
        return Ok(false);
    };
    let share = ShareId {
        source: producer.clone(),
        share: receipts.share.clone(),
    };
    let node = &message.source;
    // Only the time of a numbered message can be trusted, because the intake never lets it go back.
    // Any other message could claim an old time.
    let was_open = message.outbox.is_some() && registry.was_open_since(&share, message.sent_at);
    if !directory.lacks_approval(&share, node)
        || was_open
        || registry.was_ever_approved(&share, node)
    {
        return Ok(false);
    }
    // A node that has totals for the share was allowed to have it at some time.
    let text = "SELECT 1 FROM totals WHERE span = 'day' AND share = ? AND node = ? LIMIT 1";
    let earlier_total = db.number(sql!(text, share.to_string(), node)).await?;
    Ok(earlier_total.is_none())
}
