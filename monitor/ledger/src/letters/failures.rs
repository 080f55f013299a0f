//! Keeps the exceptions of letters. A letter that fails for a recipient goes to ERR. It is an
//! exception until it is delivered after all, or somebody takes it out of ERR.

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_access::RegistryFacts;
use towpath_wire::mail::{LetterId, LetterStage, LetterTrail, TrailStep};
use towpath_wire::status::MailboxStatus;
use towpath_wire::{Address, Body, Message, Name};

use crate::columns::{row_id, truncated};
use crate::db::{LedgerDb, Sql};
use crate::exceptions::{self, ExceptionOrigin};
use crate::failures::FailureTracker;
use crate::totals::{TotalsAccumulator, TransferAmount};
use crate::writes::LedgerWrites;

/// Begins, updates and ends exceptions by the steps that senders report in these messages.
pub(super) async fn record_failures(
    db: &LedgerDb,
    messages: &[Message],
    registry: &dyn RegistryFacts,
    writes: &mut LedgerWrites,
) -> Result<()> {
    let mut steps = reported_steps(messages);
    let Some(since) = steps.iter().map(|reported| reported.message.sent_at).min() else {
        return Ok(());
    };
    let mut failures = FailureTracker::new(db, registry);
    let nodes = BTreeSet::from_iter(
        steps
            .iter()
            .map(|reported| reported.message.source.as_str()),
    );
    let mut failing = failures.failing_nodes(nodes, since).await?;
    let fails_now = steps
        .iter()
        .filter(|reported| reported.step.stage == LetterStage::Failed);
    failing.extend(fails_now.map(|reported| reported.message.source.to_string()));
    steps.retain(|reported| failing.contains(reported.message.source.as_str()));
    failures
        .load(steps.iter().map(ReportedStep::subject_key).collect())
        .await?;

    for reported in &steps {
        match reported.step.stage {
            LetterStage::Failed => record_failed_step(&mut failures, &mut writes.totals, reported),
            LetterStage::Waiting => {
                failures.set_handling(&reported.subject_key(), "retrying", None)
            }
            LetterStage::Delivered => {
                let ended_at = Some(reported.message.sent_at);
                failures.set_handling(&reported.subject_key(), "delivered", ended_at);
            }
            _ => {}
        }
    }
    writes.statements.extend(failures.statements());
    Ok(())
}

/// Lists the steps of all trails in the messages, in their order.
fn reported_steps(messages: &[Message]) -> Vec<ReportedStep<'_>> {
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
    steps
}

/// Records that a letter is parked. A new failure counts in the totals of its sender.
fn record_failed_step(
    failures: &mut FailureTracker<'_>,
    totals: &mut TotalsAccumulator,
    reported: &ReportedStep<'_>,
) {
    let node = &reported.message.source;
    let at = reported.message.sent_at;
    let share = format!("{node}.{}", reported.from);
    let origin = ExceptionOrigin {
        kind: "letter",
        node: node.as_str(),
        share: &share,
        subscription: "",
        item: None,
        at,
    };
    let subject = match &reported.step.to {
        Some(to) => format!("{:.255} → {to}", reported.trail.name),
        None => truncated(&reported.trail.name, 255),
    };
    let cause = reported.step.reason.clone().unwrap_or_default();
    let cause = cause.truncated(2000);
    if failures.record_failure(&reported.subject_key(), &origin, &subject, &cause, "parked") {
        totals.add(&share, "", at, TransferAmount::one_failure());
    }
}

/// Ends the exceptions of letters that somebody has taken out of ERR. Only the node's health report
/// shows that.
pub(super) fn clear_removed_from_err(
    node: &Name,
    mailboxes: &[MailboxStatus],
    at: DateTime<Utc>,
) -> Vec<Sql> {
    let share = |mailbox: &MailboxStatus| format!("{node}.{}", mailbox.address);
    let may_fail = Vec::from_iter(
        mailboxes
            .iter()
            .filter(|mailbox| [mailbox.parked, mailbox.backlog, mailbox.unreceipted] != [0; 3]),
    );
    let shares = Vec::from_iter(may_fail.iter().copied().map(share));
    let still_failing = shares.iter().map(|share| ("", &**share)).collect();
    let mut statements = Vec::from_iter(exceptions::clear_resolved(
        node,
        "letter",
        still_failing,
        at,
    ));
    // A letter that has failed for one recipient goes to ERR only once it is posted to the others.
    // So a mailbox's list of parked letters is complete only while it has no backlog.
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

/// Returns how the `subject_key` of a letter's exception starts, for whichever recipient it has
/// failed.
fn subject_key_prefix(from: &Address, letter: &LetterId) -> String {
    truncated(&row_id(&[from, &letter.original()]), 20)
}

/// One step of one letter, as its sender reports it.
struct ReportedStep<'a> {
    message: &'a Message,
    from: &'a Address,
    trail: &'a LetterTrail,
    step: &'a TrailStep,
}

impl ReportedStep<'_> {
    fn subject_key(&self) -> String {
        let recipient = self.step.to.as_ref().map_or("", Address::as_str);
        subject_key_prefix(self.from, &self.trail.id) + &truncated(&row_id(&[&recipient]), 12)
    }
}
