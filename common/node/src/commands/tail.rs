//! `towpath tail`: shows notices and receipts as they pass through the broker.

use anyhow::{Result, bail};
use futures_util::{Stream, StreamExt};
use towpath_bus::Ack;
use towpath_wire::command::CommandReply;
use towpath_wire::{Body, Change, InvalidValue, Message, cause, topic};

use super::replies::ReplySender;

/// Sends a reply for each message that matches `pattern`, which is compared with
/// `<source>.<share>[.<folder>...]`. This ends only with an error.
pub async fn tail(
    mut passing: impl Stream<Item = (Result<Message, InvalidValue>, Ack)> + Unpin,
    pattern: &str,
    replies: &ReplySender,
) -> Result<()> {
    replies.send(CommandReply::Listening).await?;
    while let Some((message, ack)) = passing.next().await {
        if let Some(message) = message
            .ok()
            .and_then(|message| for_display(message, pattern))
        {
            replies.send(CommandReply::Tailed(message.into())).await?;
        }
        ack.done();
    }
    bail!(cause!(
        "broker-connection-lost",
        "the connection to the broker was lost"
    ))
}

/// Keeps only the receipts that match the pattern, and removes file contents, rows and the URLs,
/// which hold download tickets.
fn for_display(mut message: Message, pattern: &str) -> Option<Message> {
    match &mut message.body {
        Body::Receipts(receipts) => {
            let share = format!("{}.{}", message.to.as_ref()?, receipts.share);
            receipts.items.retain(|receipt| match &receipt.path {
                Some(path) => topic::matches(pattern, &topic::key(&share, path)),
                None => topic::matches(pattern, &share),
            });
            if receipts.items.is_empty() {
                return None;
            }
        }
        Body::Files(notice) => {
            for item in &mut notice.items.valid {
                if let Change::Put(put) = &mut item.change {
                    put.url = None;
                    put.content = None;
                }
            }
        }
        Body::Rows(rows) => rows.tables = None,
        _ => return None,
    }
    Some(message)
}
