//! `towpath status`: shows how the running node and each of its shares, subscriptions and mailboxes
//! are doing.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde_json::json;
use towpath_node::commands::CommandCall;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::status::{
    DirectoryStatus, FolderShareDetails, ForgerySummary, MailboxStatus, ShareDetails, ShareStatus,
    Status, SubscriberStatus, SubscriptionStatus, TableShareDetails,
};

use crate::client;
use crate::output::{Output, ago, count, span, unit};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// Prints the status even if the config file has mistakes, and then fails with those mistakes.
pub(crate) async fn status(file: &Path, out: Output) -> Result<bool> {
    let (state_dir, mistakes) = client::locate(file)?;
    let ok = match CommandCall::open(&state_dir, &Command::Status).await? {
        Some(mut call) => {
            let reply = towpath_runtime::time::timeout(REPLY_TIMEOUT, call.next())
                .await
                .ok();
            let reply = reply.context("the node does not answer; is it suspended?")??;
            let Some(CommandReply::Status(mut status)) = reply else {
                bail!("the node runs another release; restart it")
            };
            if mistakes.is_some() {
                let problem = "the config file has mistakes; see `towpath check`";
                status.problems.push(problem.into());
            }
            let status = status.with_ok_computed();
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
    lines.extend(problem_lines(&status.problems));
    let broker = &status.broker;
    let connection = if broker.connected {
        "connected"
    } else {
        "not connected"
    };
    lines.push(format!("broker {}: {connection}", broker.address));
    lines.extend(problem_lines(broker.problem.as_slice()));
    lines.extend(status.directory.iter().flat_map(describe_directory));
    lines.extend(status.shares.iter().flat_map(describe_share));
    lines.extend(status.subscriptions.iter().flat_map(describe_subscription));
    lines.extend(status.mailboxes.iter().flat_map(describe_mailbox));
    lines
}

fn problem_lines(problems: &[impl std::fmt::Display]) -> impl Iterator<Item = String> {
    problems.iter().map(|problem| format!("  ! {problem}"))
}

fn note_lines(notes: &[impl std::fmt::Display]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| format!("  {note}"))
}

/// A state's name in JSON, with spaces for its underscores.
fn state_name(state: &impl serde::Serialize) -> String {
    json!(state).as_str().unwrap_or_default().replace('_', " ")
}

/// Joins the facts whose number is not 0, with a comma before each.
fn nonzero_facts<const N: usize>(facts: [(u64, String); N]) -> String {
    facts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(_, fact)| format!(", {fact}"))
        .collect()
}

fn describe_directory(directory: &DirectoryStatus) -> Vec<String> {
    let DirectoryStatus {
        monitor,
        organisation,
        forgeries,
        ..
    } = directory;
    let forged = forgeries.as_ref().map(|ForgerySummary { count, last }| {
        format!("refused as forged: {count}, such as {last}; see who can write to the broker")
    });
    let separator = if organisation.is_empty() {
        ""
    } else {
        ", for "
    };
    let joined = format!("directory of {monitor}: joined{separator}{organisation}");
    [joined]
        .into_iter()
        .chain(problem_lines(forged.as_slice()))
        .collect()
}

fn describe_share(share: &ShareStatus) -> Vec<String> {
    let unannounced = nonzero_facts([(
        share.backlog,
        format!("{} not yet announced", share.backlog),
    )]);
    let mut lines = vec![
        String::new(),
        format!("share {}: {}", share.share, state_name(&share.state)),
    ];
    lines.extend(match &share.details {
        ShareDetails::Files(files) => describe_folder(&share.path, files, &unannounced),
        ShareDetails::Rows(rows) => describe_tables(&share.path, rows, &unannounced),
    });
    lines.extend(share.subscribers.iter().map(describe_subscriber));
    lines.extend(problem_lines(&share.problems));
    lines
}

fn describe_tables(database: &str, share: &TableShareDetails, unannounced: &str) -> Vec<String> {
    let first = format!(
        "  {database}: {}, {} captured since the start, {} in the journal{unannounced}",
        count(share.tables.len() as u64, "table"),
        count(share.captured, "row"),
        ByteSize(share.journal_bytes)
    );
    [first]
        .into_iter()
        .chain(note_lines(&share.notes))
        .collect()
}

fn describe_folder(path: &str, share: &FolderShareDetails, unannounced: &str) -> Vec<String> {
    let pending = nonzero_facts([(
        share.pending,
        format!("{} being written or read", share.pending),
    )]);
    let mut lines = vec![format!(
        "  {path}: {}, {}{pending}{unannounced}",
        count(share.files, "file"),
        ByteSize(share.bytes)
    )];
    if let Some(why) = &share.polling {
        lines.push(format!("  polled, because {why}"));
    }
    let skipped: Vec<_> = share
        .skipped
        .iter()
        .map(|(why, number)| format!("{number} {}", state_name(why)))
        .collect();
    if !skipped.is_empty() {
        lines.push(format!("  skipped: {}", skipped.join(", ")));
    }
    lines.extend(note_lines(&share.notes));
    if share.held > 0 {
        let versions = count(share.held, "version");
        let size = ByteSize(share.held_bytes);
        lines.push(format!("  holding {versions} for collectors, {size}"));
    }
    for group in &share.groups {
        let members = count(group.members.len() as u64, "member");
        lines.push(format!(
            "  group {}: {members}, {} to get through",
            group.name, group.backlog
        ));
    }
    lines
}

fn describe_subscriber(subscriber: &SubscriberStatus) -> String {
    let SubscriberStatus {
        node,
        subscription,
        backlog,
        parked,
        ..
    } = subscriber;
    let state = if subscriber.in_sync {
        "in sync"
    } else {
        "behind"
    };
    let outstanding = nonzero_facts([
        (*backlog, format!("{backlog} to fetch")),
        (*parked, format!("{parked} parked")),
    ]);
    let seen = ago(subscriber.seen_at);
    let failure = match &subscriber.last_failure {
        Some(failure) => format!("; last failure: {failure}"),
        None => String::new(),
    };
    format!("  subscriber {node} ({subscription}): {state}{outstanding}, heard {seen}{failure}")
}

fn describe_subscription(status: &SubscriptionStatus) -> Vec<String> {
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
    let outstanding = nonzero_facts([
        (*backlog, format!("{backlog} to fetch{size}")),
        (
            *backlog + status.lag_seconds,
            format!("lag {}", span(status.lag_seconds)),
        ),
        (*parked, format!("{parked} parked")),
    ]);
    let mut lines = vec![
        String::new(),
        format!("subscription {title}: {}", state_name(&status.state)),
        format!(
            "  {}: {} saved since the start{outstanding}",
            status.path,
            count(status.saved, unit(status.kind))
        ),
    ];
    if let Some(why) = &status.via_broker {
        lines.push(format!("  content comes as packets over the broker: {why}"));
    }
    if let Some(last) = &status.last_verify {
        let summary = super::verify::summary(last);
        lines.push(format!("  verified {}: {summary}", ago(last.at)));
    }
    lines.extend(note_lines(&status.notes));
    lines.extend(problem_lines(&status.problems));
    lines
}

fn describe_mailbox(status: &MailboxStatus) -> Vec<String> {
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
    let outstanding = nonzero_facts([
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
            state_name(&status.state)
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
    lines.extend(problem_lines(in_err.as_slice()).chain(problem_lines(overdue.as_slice())));
    lines.extend(problem_lines(&status.problems));
    lines
}
