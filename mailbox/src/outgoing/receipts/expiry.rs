//! Fails the deliveries whose deadline has passed without a receipt.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use chrono::SecondsFormat;
use towpath_store::{Batch, datetime_from_millis, now};
use towpath_wire::cause;
use towpath_wire::mail::LetterStage;

use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::trails;

const MAX_DELIVERIES_PER_COMMIT: u32 = 2000;

/// Fails what is overdue. This is cheap to call often, since the state is read only when the
/// earliest known deadline has passed.
pub(super) async fn expire_overdue(sender: &MailSender) -> Result<()> {
    let earliest = &sender.earliest_deadline;
    if now() < earliest.load(SeqCst) {
        return Ok(());
    }
    fail_overdue(sender).await?;
    // The reset comes before the query. A letter that is recorded from here on lowers the value by
    // itself, and the query sees every letter that was recorded before.
    earliest.store(i64::MAX, SeqCst);
    let found = sender.deliveries.earliest_deadline().await;
    let next_check = match &found {
        Ok(deadline) => deadline.unwrap_or(i64::MAX),
        Err(_) => 0,
    };
    earliest.fetch_min(next_check, SeqCst);
    found.map(drop)
}

async fn fail_overdue(sender: &MailSender) -> Result<()> {
    let mailbox = &sender.mailbox;
    loop {
        let overdue = sender
            .deliveries
            .overdue(now(), MAX_DELIVERIES_PER_COMMIT)
            .await?;
        if overdue.is_empty() {
            return Ok(());
        }
        let failed = Vec::from_iter(overdue.into_iter().map(expired));
        let letter_seqs = failed.iter().map(|delivery| delivery.letter_seq);
        let letters = sender.letters.with_seqs(letter_seqs).await?;
        let mut batch = Batch::from([DeliveryTable::close(&failed)]);
        trails::report(&mut batch, mailbox.address(), &letters, &failed);
        mailbox.store().commit(batch).await?;
        sender.wake_archiver.notify_one();
        sender.wake_publisher.notify_one();
    }
}

fn expired(delivery: MailDelivery) -> MailDelivery {
    let what = match delivery.publish_offset {
        Some(_) => cause!("no-receipt-came", "no receipt has come"),
        None => cause!("broker-has-not-taken", "the broker has not taken it"),
    };
    let why = cause!(
        "letter-expired",
        "its deadline passed at {deadline}, and {what}; check that the broker and {address} are running, or raise `deadline`",
        deadline =
            datetime_from_millis(delivery.deadline).to_rfc3339_opts(SecondsFormat::Secs, true),
        what,
        address = &delivery.address
    );
    delivery.with_stage(LetterStage::Failed, Some(why), now())
}
