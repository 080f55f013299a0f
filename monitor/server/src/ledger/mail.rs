//! What letters add to the totals and the exceptions. Their trails are in `letters`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;
use towpath_wire::{
    Address, Body, Message, Name,
    mail::{LetterId, Recipient, Stage, Step, Trail, Verdict},
    status::MailboxStatus,
};

use super::{
    LedgerWrites, Time, TransferAmount,
    db::{LedgerDb, Sql, row, sql},
    exceptions::{self, ExceptionOrigin},
    failures::FailureTracker,
    row_id, truncated,
};
use crate::directory::Register;

pub(super) async fn record(
    db: &LedgerDb,
    messages: &[Message],
    register: &Register,
    horizon: Time,
    writes: &mut LedgerWrites,
) -> Result<()> {
    count_letters(db, messages, horizon, writes).await?;
    record_failures(db, messages, register, writes).await?;
    for Message {
        source,
        sent_at,
        body,
        ..
    } in messages
    {
        if let Body::Health(health) = body {
            writes
                .statements
                .extend(clear_removed_from_err(source, &health.mailboxes, *sent_at));
        }
    }
    Ok(())
}

/// Ends the exceptions of letters that somebody has taken out of ERR. Only the node's health tells of that.
fn clear_removed_from_err(node: &Name, mailboxes: &[MailboxStatus], at: Time) -> Vec<Sql> {
    let share = |mailbox: &MailboxStatus| format!("{node}.{}", mailbox.address);
    let may_fail = Vec::from_iter(
        mailboxes
            .iter()
            .filter(|mailbox| [mailbox.parked, mailbox.backlog, mailbox.unreceipted] != [0; 3]),
    );
    let shares = Vec::from_iter(may_fail.iter().copied().map(share));
    let mut statements = Vec::from_iter(exceptions::clear_resolved(
        node,
        "letter",
        shares.iter().map(|share| ("", &**share)).collect(),
        at,
    ));
    // A letter that has failed for one recipient goes to ERR only once it is posted to the others.
    for mailbox in may_fail.into_iter().filter(|mailbox| mailbox.backlog == 0) {
        if let Some(letters) = mailbox
            .parked_letters
            .as_ref()
            .filter(|letters| letters.len() <= MailboxStatus::MAX_PARKED_LETTERS)
        {
            let parked = Vec::from_iter(
                letters
                    .iter()
                    .map(|letter| subject_key_prefix(&mailbox.address, letter)),
            );
            statements.push(exceptions::clear_letters(
                node,
                &share(mailbox),
                &parked,
                at,
            ));
        }
    }
    statements
}

/// How the `subject_key` of a letter's exception starts, whichever recipient it has failed for.
fn subject_key_prefix(from: &Address, letter: &LetterId) -> String {
    truncated(&row_id(&[from, &letter.original()]), 20)
}

/// When a letter counts as delivered by its sender's word. The step has the receipt's time, by the recipient's clock.
pub(super) fn delivered_at(step: &Step, taken_at: Time, reported_at: Time) -> Time {
    step.at.max(taken_at).min(reported_at)
}

/// A letter that a mailbox has sent or got.
struct CountedLetter {
    share: String,
    /// Who got it. Empty for its sender.
    node: String,
    at: Time,
}

/// A letter counts once as sent, and once for each mailbox that has it, however often that is told.
/// The sender passes on each receipt, so a delivery counts even if the recipient's own word of it is lost.
///
/// The ledger has forgotten what it counted before `horizon`. Of that time, only the first word of a sending or a
/// delivery counts: the trail with which the letter was taken, and the recipient's own receipt.
async fn count_letters(
    db: &LedgerDb,
    messages: &[Message],
    horizon: Time,
    writes: &mut LedgerWrites,
) -> Result<()> {
    // A letter's id often starts with a time, which keeps new keys together in their index.
    let key = |from: &Address, letter: &LetterId, mailbox: &str| {
        format!(
            "{:.11}{}",
            letter.original(),
            row_id(&[from, &letter.original(), &mailbox])
        )
    };
    let mut uncounted = BTreeMap::new();
    for Message {
        source,
        to,
        sent_at,
        body,
        ..
    } in messages
    {
        match (body, to) {
            (Body::Trails(trails), _) => {
                let counted = |node: &str, at| CountedLetter {
                    share: format!("{source}.{}", trails.from),
                    node: node.to_owned(),
                    at,
                };
                for trail in &trails.letters {
                    let is_first = trail.steps.iter().all(|step| step.at == trail.taken_at);
                    if is_first || trail.taken_at >= horizon {
                        uncounted
                            .entry(key(&trails.from, &trail.id, ""))
                            .or_insert_with(|| counted("", *sent_at));
                    }
                    for step in trail
                        .steps
                        .iter()
                        .filter(|step| step.stage == Stage::Delivered)
                    {
                        let at = delivered_at(step, trail.taken_at, *sent_at);
                        if let Some(Recipient { node, mailbox }) =
                            step.receipt_from.as_ref().filter(|_| at >= horizon)
                        {
                            uncounted
                                .entry(key(&trails.from, &trail.id, mailbox.as_str()))
                                .or_insert_with(|| counted(node.as_str(), at));
                        }
                    }
                }
            }
            (Body::LetterReceipts(receipts), Some(sender)) => {
                let from = &receipts.line.from;
                for receipt in receipts
                    .items
                    .iter()
                    .filter(|receipt| receipt.outcome == Verdict::Delivered)
                {
                    let got = || CountedLetter {
                        share: format!("{sender}.{from}"),
                        node: source.to_string(),
                        at: *sent_at,
                    };
                    uncounted
                        .entry(key(from, &receipt.id, receipts.mailbox.as_str()))
                        .or_insert_with(got);
                }
            }
            _ => {}
        }
    }
    #[derive(Deserialize)]
    struct CountedLetterId {
        id: String,
    }
    for chunk in Vec::from_iter(uncounted.keys().cloned()).chunks(500) {
        let query = sql!("SELECT id FROM counted_letters WHERE id IN").append([Sql::list(chunk)]);
        for known in db.rows::<CountedLetterId>(query).await? {
            uncounted.remove(&known.id);
        }
    }
    for CountedLetter { share, node, at } in uncounted.values() {
        writes.totals.add(
            share,
            node,
            *at,
            TransferAmount {
                letters: 1,
                ..TransferAmount::default()
            },
        );
    }
    writes.statements.extend(
        db.insert_or_ignore("counted_letters")
            .values(uncounted.iter().map(|(key, letter)| row![key, letter.at])),
    );
    Ok(())
}

/// One step of one letter, as its sender tells it.
struct ReportedStep<'a> {
    message: &'a Message,
    from: &'a Address,
    trail: &'a Trail,
    step: &'a Step,
}

impl ReportedStep<'_> {
    fn subject_key(&self) -> String {
        let recipient = self.step.to.as_ref().map_or("", Address::as_str);
        subject_key_prefix(self.from, &self.trail.id) + &truncated(&row_id(&[&recipient]), 12)
    }
}

/// A letter that fails for a recipient goes to ERR, and is an exception until it is delivered after all.
async fn record_failures(
    db: &LedgerDb,
    messages: &[Message],
    register: &Register,
    writes: &mut LedgerWrites,
) -> Result<()> {
    let mut steps = Vec::new();
    for message in messages {
        let Body::Trails(trails) = &message.body else {
            continue;
        };
        for trail in &trails.letters {
            steps.extend(trail.steps.iter().map(|step| ReportedStep {
                message,
                from: &trails.from,
                trail,
                step,
            }));
        }
    }
    let Some(since) = steps.iter().map(|reported| reported.message.sent_at).min() else {
        return Ok(());
    };
    let mut failures = FailureTracker::new(db, register);
    let nodes = BTreeSet::from_iter(
        steps
            .iter()
            .map(|reported| reported.message.source.as_str()),
    );
    let mut failing = failures.failing_nodes(nodes, since).await?;
    let fails_now = steps
        .iter()
        .filter(|reported| reported.step.stage == Stage::Failed);
    failing.extend(fails_now.map(|reported| reported.message.source.to_string()));
    steps.retain(|reported| failing.contains(reported.message.source.as_str()));
    failures
        .load(steps.iter().map(ReportedStep::subject_key).collect())
        .await?;

    for reported in &steps {
        let ReportedStep {
            message: Message {
                source, sent_at, ..
            },
            from,
            trail,
            step,
        } = reported;
        match step.stage {
            Stage::Failed => {
                let share = format!("{source}.{from}");
                let origin = ExceptionOrigin {
                    kind: "letter",
                    node: source.as_str(),
                    share: &share,
                    subscription: "",
                    item: None,
                    at: *sent_at,
                };
                let subject = step.to.as_ref().map_or(truncated(&trail.name, 255), |to| {
                    format!("{:.255} → {to}", trail.name)
                });
                let cause = step.reason.clone().unwrap_or_default().shortened(2000);
                if failures.record_failure(
                    &reported.subject_key(),
                    &origin,
                    &subject,
                    &cause,
                    "parked",
                ) {
                    writes.totals.add(
                        &share,
                        "",
                        *sent_at,
                        TransferAmount {
                            failures: 1,
                            ..TransferAmount::default()
                        },
                    );
                }
            }
            Stage::Waiting => failures.set_handling(&reported.subject_key(), "retrying", None),
            Stage::Delivered => {
                failures.set_handling(&reported.subject_key(), "delivered", Some(*sent_at))
            }
            _ => {}
        }
    }
    writes.statements.extend(failures.statements());
    Ok(())
}
