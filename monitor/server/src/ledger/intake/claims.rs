//! Leaves out what a node says of things that are not its own.

use anyhow::Result;
use towpath_node::View;
use towpath_wire::{Body, Message, Name, ShareId, mail::Recipient};

use crate::ledger::{
    db::{LedgerDb, sql},
    letters::totals::delivered_at,
    registry::RegistryFacts,
};

/// The messages, without those in another mailbox's name, and without receipts for a share that their sender never had.
pub(in crate::ledger) async fn without_false_claims(
    db: &LedgerDb,
    messages: Vec<Message>,
    directory: &View,
    register: &dyn RegistryFacts,
) -> Result<Vec<Message>> {
    let mut kept = Vec::with_capacity(messages.len());
    for mut message in messages {
        // A message that is sent again comes inside another, and only that was checked on its arrival.
        if directory.imposture(&message).is_none()
            && !is_receipt_for_foreign_share(db, &message, directory, register).await?
        {
            drop_false_recipients(&mut message, directory, register);
            kept.push(message);
        }
    }
    Ok(kept)
}

/// A sender names whose receipt it has. A joined node can have answered only for its own mailboxes, and no other node for those.
/// Only a sender that was of its organisation at the time is believed about that, since a claim adds to its totals.
fn drop_false_recipients(message: &mut Message, directory: &View, register: &dyn RegistryFacts) {
    let Body::Trails(trails) = &mut message.body else {
        return;
    };
    let has_joined = |node: &Name| directory.directory.members.contains_key(node);
    let is_credible = |recipient: &Recipient, at| match directory.owner(&recipient.mailbox) {
        Some(owner) => {
            *owner == recipient.node
                && has_joined(&message.source)
                && register.organisation_at(owner, at)
                    == register.organisation_at(&message.source, at)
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

/// Receipts may come after an approval has ended, or after an open share has come to need one.
async fn is_receipt_for_foreign_share(
    db: &LedgerDb,
    message: &Message,
    directory: &View,
    register: &dyn RegistryFacts,
) -> Result<bool> {
    let (Body::Receipts(receipts), Some(producer)) = (&message.body, &message.to) else {
        return Ok(false);
    };
    let share = ShareId {
        source: producer.clone(),
        share: receipts.share.clone(),
    };
    let node = &message.source;
    // Only the times of an outbox's messages never go back. Any other message can claim an old one.
    let was_open = message.outbox.is_some() && register.was_open_since(&share, message.sent_at);
    if !directory.bars(&share, node) || was_open || register.was_ever_approved(&share, node) {
        return Ok(false);
    }
    let text = "SELECT 1 FROM totals WHERE span = 'day' AND share = ? AND node = ? LIMIT 1";
    Ok(db
        .number(sql!(text, share.to_string(), node))
        .await?
        .is_none())
}
