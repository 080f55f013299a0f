//! Notices and receipts as they pass.

use anyhow::{Result, bail};
use futures_util::{Stream, StreamExt};
use towpath_bus::Ack;
use towpath_wire::{
    Body, Change, InvalidValue, Message, RelPath, cause, command::CommandReply, topic,
};

use crate::commands::ReplySender;

/// `pattern` is matched against `<source>.<share>[.<folder>...]`. It ends only with an error.
pub async fn tail(
    mut passing: impl Stream<Item = (Result<Message, InvalidValue>, Ack)> + Unpin,
    pattern: &str,
    replies: &ReplySender,
) -> Result<()> {
    replies.send(CommandReply::Listening).await?;
    while let Some((message, ack)) = passing.next().await {
        if let Some(message) = message.ok().and_then(|message| narrow(message, pattern)) {
            replies.send(CommandReply::Tailed(message.into())).await?;
        }
        ack.done();
    }
    bail!(cause!(
        "broker-connection-lost",
        "the connection to the broker was lost"
    ))
}

/// Keeps the receipts that concern the pattern, and leaves file contents, rows and download tokens out.
fn narrow(mut message: Message, pattern: &str) -> Option<Message> {
    match &mut message.body {
        Body::Receipts(receipts) => {
            let share = format!("{}.{}", message.to.as_ref()?, receipts.share);
            let key = |path: &Option<RelPath>| {
                path.as_ref()
                    .map_or(share.clone(), |path| topic::key(&share, path))
            };
            receipts
                .items
                .retain(|receipt| topic::matches(pattern, &key(&receipt.path)));
            (!receipts.items.is_empty()).then_some(message)
        }
        Body::Files(notice) => {
            for item in &mut notice.items.valid {
                if let Change::Put(put) = &mut item.change {
                    (put.url, put.content) = (None, None);
                }
            }
            Some(message)
        }
        Body::Rows(rows) => {
            rows.tables = None;
            Some(message)
        }
        _ => None,
    }
}
