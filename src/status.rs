//! `towpath status`.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde_json::json;
use towpath_node::commands::Call;
use towpath_wire::{
    command::{Command, Reply},
    status::{
        DirectoryStatus, Forgeries, MailboxStatus, ShareStatus, Shared, SharedFiles, SharedRows,
        Status, SubscriberStatus, SubscriptionStatus,
    },
};

use crate::{
    client,
    output::{Output, ago, count, span, unit},
};

pub(crate) async fn status(file: &Path, out: Output) -> Result<bool> {
    let (state_dir, mistakes) = client::locate(file)?;
    let ok = match Call::open(&state_dir, &Command::Status).await? {
        Some(mut call) => {
            let reply = tokio::time::timeout(Duration::from_secs(30), call.next()).await;
            let Some(Reply::Status(mut status)) = reply
                .ok()
                .context("the node does not answer; is it suspended?")??
            else {
                bail!("the node runs another release; restart it")
            };
            status.problems.extend(
                mistakes
                    .is_some()
                    .then(|| "the config file has mistakes; see `towpath check`".into()),
            );
            let status = status.judged();
            out.report(&status, || describe(&status))?;
            status.ok
        }
        None => {
            let problem = client::not_running(&state_dir);
            out.report(&json!({ "ok": false, "problems": [problem] }), || {
                [problem.clone()]
            })?;
            false
        }
    };
    mistakes.map_or(Ok(ok), |mistakes| Err(mistakes.into()))
}

fn describe(status: &Status) -> Vec<String> {
    let verdict = if status.ok {
        "all is well"
    } else {
        "NEEDS ATTENTION"
    };
    let mut lines = vec![format!(
        "node {}: {verdict} (started {})",
        status.node,
        ago(status.started_at)
    )];
    lines.extend(problems(&status.problems));
    let broker = &status.broker;
    lines.push(format!(
        "broker {}: {}",
        broker.address,
        if broker.connected {
            "connected"
        } else {
            "not connected"
        }
    ));
    lines.extend(problems(broker.problem.as_slice()));
    lines.extend(status.directory.iter().flat_map(directory));
    lines.extend(status.shares.iter().flat_map(share));
    lines.extend(status.subscriptions.iter().flat_map(subscription));
    lines.extend(status.mailboxes.iter().flat_map(mailbox));
    lines
}

fn problems(problems: &[impl std::fmt::Display]) -> impl Iterator<Item = String> {
    problems.iter().map(|problem| format!("  ! {problem}"))
}

fn notes(notes: &[impl std::fmt::Display]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| format!("  {note}"))
}

/// A state as its JSON spells it, in words.
fn words(state: &impl serde::Serialize) -> String {
    json!(state).as_str().unwrap_or_default().replace('_', " ")
}

/// Those of the facts whose number is not 0, joined by commas.
fn facts<const N: usize>(facts: [(u64, String); N]) -> String {
    facts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(_, fact)| format!(", {fact}"))
        .collect()
}

fn directory(
    DirectoryStatus {
        monitor,
        organisation,
        forgeries,
        ..
    }: &DirectoryStatus,
) -> Vec<String> {
    let forged = forgeries.as_ref().map(|Forgeries { count, last }| {
        format!("refused as forged: {count}, such as {last}; see who can write to the broker")
    });
    let joined = format!(
        "directory of {monitor}: joined{}{organisation}",
        if organisation.is_empty() {
            ""
        } else {
            ", for "
        }
    );
    [joined]
        .into_iter()
        .chain(problems(forged.as_slice()))
        .collect()
}

fn share(share: &ShareStatus) -> Vec<String> {
    let unannounced = facts([(
        share.backlog,
        format!("{} not yet announced", share.backlog),
    )]);
    let mut lines = vec![
        String::new(),
        format!("share {}: {}", share.share, words(&share.state)),
    ];
    lines.extend(match &share.of {
        Shared::Files(files) => folder(&share.path, files, &unannounced),
        Shared::Rows(rows) => tables(&share.path, rows, &unannounced),
    });
    lines.extend(share.subscribers.iter().map(subscriber));
    lines.extend(problems(&share.problems));
    lines
}

fn tables(database: &str, share: &SharedRows, unannounced: &str) -> Vec<String> {
    let first = format!(
        "  {database}: {}, {} captured since the start, {} in the journal{unannounced}",
        count(share.tables.len() as u64, "table"),
        count(share.captured, "row"),
        ByteSize(share.journal_bytes)
    );
    [first].into_iter().chain(notes(&share.notes)).collect()
}

fn folder(path: &str, share: &SharedFiles, unannounced: &str) -> Vec<String> {
    let pending = facts([(
        share.pending,
        format!("{} being written or read", share.pending),
    )]);
    let mut lines = vec![format!(
        "  {path}: {}, {}{pending}{unannounced}",
        count(share.files, "file"),
        ByteSize(share.bytes)
    )];
    lines.extend(
        share
            .polling
            .as_ref()
            .map(|why| format!("  polled, because {why}")),
    );
    let skipped: Vec<_> = share
        .skipped
        .iter()
        .map(|(why, number)| format!("{number} {}", words(why)))
        .collect();
    lines.extend((!skipped.is_empty()).then(|| format!("  skipped: {}", skipped.join(", "))));
    lines.extend(notes(&share.notes));
    lines.extend((share.held > 0).then(|| {
        format!(
            "  holding {} for collectors, {}",
            count(share.held, "version"),
            ByteSize(share.held_bytes)
        )
    }));
    lines.extend(share.groups.iter().map(|group| {
        format!(
            "  group {}: {}, {} to get through",
            group.name,
            count(group.members.len() as u64, "member"),
            group.backlog
        )
    }));
    lines
}

fn subscriber(subscriber: &SubscriberStatus) -> String {
    let SubscriberStatus {
        node,
        subscription,
        backlog,
        parked,
        ..
    } = subscriber;
    format!(
        "  subscriber {node} ({subscription}): {}{}, heard {}{}",
        if subscriber.in_sync {
            "in sync"
        } else {
            "behind"
        },
        facts([
            (*backlog, format!("{backlog} to fetch")),
            (*parked, format!("{parked} parked"))
        ]),
        ago(subscriber.seen_at),
        subscriber
            .last_failure
            .as_ref()
            .map(|failure| format!("; last failure: {failure}"))
            .unwrap_or_default(),
    )
}

fn subscription(status: &SubscriptionStatus) -> Vec<String> {
    let SubscriptionStatus {
        name,
        from,
        backlog,
        parked,
        ..
    } = status;
    let title = if name == from {
        name.clone()
    } else {
        format!("{name} of {from}")
    };
    let size = if status.backlog_bytes > 0 {
        format!(" ({})", ByteSize(status.backlog_bytes))
    } else {
        String::new()
    };
    let outstanding = facts([
        (*backlog, format!("{backlog} to fetch{size}")),
        (
            *backlog + status.lag_seconds,
            format!("lag {}", span(status.lag_seconds)),
        ),
        (*parked, format!("{parked} parked")),
    ]);
    let mut lines = vec![
        String::new(),
        format!("subscription {title}: {}", words(&status.state)),
        format!(
            "  {}: {} saved since the start{outstanding}",
            status.path,
            count(status.saved, unit(status.of))
        ),
    ];
    lines.extend(
        status
            .via_broker
            .as_ref()
            .map(|why| format!("  content comes as packets over the broker: {why}")),
    );
    lines.extend(status.last_verify.as_ref().map(|last| {
        format!(
            "  verified {}: {}",
            ago(last.at),
            crate::verify::summary(last)
        )
    }));
    lines.extend(notes(&status.notes));
    lines.extend(problems(&status.problems));
    lines
}

fn mailbox(status: &MailboxStatus) -> Vec<String> {
    let MailboxStatus {
        path,
        pending,
        backlog,
        unreceipted,
        parked,
        delivered,
        received,
        ..
    } = status;
    let aliases: String = status
        .aliases
        .iter()
        .map(|alias| format!(", {alias}"))
        .collect();
    let outstanding = facts([
        (*pending, format!("{pending} being written or read")),
        (*backlog, format!("{backlog} to post")),
        (*unreceipted, format!("{unreceipted} without a receipt")),
        (
            status.lag_seconds,
            format!("lag {}", span(status.lag_seconds)),
        ),
    ]);
    let mut lines = vec![
        String::new(),
        format!(
            "mailbox {}{aliases}: {}",
            status.address,
            words(&status.state)
        ),
        format!(
            "  {path}: {delivered} delivered and {received} received since the start{outstanding}"
        ),
    ];
    let in_err = (*parked > 0).then(|| {
        format!(
            "{} in ERR; the .error.txt beside each says what to do",
            count(*parked, "letter")
        )
    });
    let overdue = status.is_overdue().then(|| {
        format!(
            "a letter has had no receipt for {}; see that its recipient runs",
            span(status.lag_seconds)
        )
    });
    lines.extend(problems(in_err.as_slice()).chain(problems(overdue.as_slice())));
    lines.extend(problems(&status.problems));
    lines
}
