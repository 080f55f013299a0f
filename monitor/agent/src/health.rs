//! Builds a health report from the node's status, and keeps it small enough for one message.

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;
use towpath_config::SubscriptionConfig;
use towpath_node::Node;
use towpath_wire::health::{HealthReport, HostSample, ShareHealth, SubscriptionHealth};
use towpath_wire::status::{ShareDetails, ShareStatus, SubscriptionStatus};
use towpath_wire::{Cause, ShareKind, cause};

use crate::probe;

/// The most bytes that shares, subscriptions and mailboxes may each take in a report.
const MAX_SECTION_BYTES: usize = 300 << 10;
/// How many differences a report names for one verification.
const MAX_DIFFERENCES: usize = 20;
/// The most bytes in the names of all differences together.
const MAX_DIFFERENCE_BYTES: usize = 16 << 10;

/// Builds the report. `configs` are the subscriptions of the node's config.
pub(crate) async fn collect(
    node: &Node,
    configs: &[SubscriptionConfig],
    host: Option<HostSample>,
) -> Result<HealthReport> {
    let status = node.status().await?;
    let subscriptions = status
        .subscriptions
        .into_iter()
        .map(|status| subscription_health(node, configs, status));
    let mut subscriptions = Vec::from_iter(subscriptions);
    shorten_differences(node, &mut subscriptions);
    Ok(HealthReport {
        version: status.version,
        started_at: status.started_at,
        problems: shorten_problems(status.problems),
        host,
        shares: fit_section(
            status.shares.into_iter().map(share_health).collect(),
            |entry| entry.problems.len(),
        ),
        subscriptions: fit_section(subscriptions, |entry| entry.problems.len()),
        mailboxes: fit_section(status.mailboxes, |entry| entry.problems.len()),
        forgeries: status.directory.and_then(|directory| directory.forgeries),
        outages: probe::outages(&node.store).await?,
        has_outbox: true,
    })
}

/// Keeps only a few of the differences that verifications have found, with room for the latest
/// verifications first. The keys of rows are kept only if the monitor may see rows.
fn shorten_differences(node: &Node, subscriptions: &mut [SubscriptionHealth]) {
    let mut verifications = Vec::from_iter(
        subscriptions
            .iter_mut()
            .filter_map(|entry| entry.last_verify.as_mut()),
    );
    verifications.sort_by_key(|verification| Reverse(verification.at));
    let mut room = MAX_DIFFERENCE_BYTES;
    for verification in verifications {
        let may_name = verification.kind == ShareKind::Files || node.trust.may_quote_rows();
        verification
            .differences
            .truncate(if may_name { MAX_DIFFERENCES } else { 0 });
        verification.differences.retain(|difference| {
            room = room.saturating_sub(difference.subject.to_string().len());
            room > 0
        });
    }
}

fn subscription_health(
    node: &Node,
    configs: &[SubscriptionConfig],
    status: SubscriptionStatus,
) -> SubscriptionHealth {
    let folder = configs
        .iter()
        .find(|entry| entry.id() == status.name)
        .and_then(SubscriptionConfig::folder_destination);
    // The problems of refused rows name the rows' keys, and quote the database.
    let has_refused_rows = status.kind == ShareKind::Rows && status.retrying + status.parked > 0;
    let problems = if has_refused_rows && !node.trust.may_quote_rows() {
        vec![cause!(
            "rows-refused-see-parked",
            "rows were refused; `towpath status` on {node} says why, as do its parked items",
            node = node.name
        )]
    } else {
        shorten_problems(status.problems)
    };
    SubscriptionHealth {
        state: state_name(status.state),
        name: status.name,
        from: status.from,
        kind: status.kind,
        problems,
        checkpoint: status.checkpoint,
        backlog: status.backlog,
        lag_seconds: status.lag_seconds,
        retrying: status.retrying,
        parked: status.parked,
        differences: status.differences,
        filter: folder
            .map(|into| into.selector.filter().clone())
            .unwrap_or_default(),
        group: folder.and_then(|into| Some(into.group.as_ref()?.name.clone())),
        last_verify: status.last_verify,
    }
}

fn share_health(status: ShareStatus) -> ShareHealth {
    let (files, bytes) = match &status.details {
        ShareDetails::Files(folder) => (folder.files, folder.bytes),
        ShareDetails::Rows(_) => (0, 0),
    };
    let of = match status.details {
        ShareDetails::Files(_) => ShareKind::Files,
        ShareDetails::Rows(_) => ShareKind::Rows,
    };
    ShareHealth {
        share: status.share.share,
        kind: of,
        path: status.path,
        state: state_name(status.state),
        problems: shorten_problems(status.problems),
        backlog: status.backlog,
        files,
        bytes,
    }
}

/// A state's name, as `status --json` spells it.
fn state_name(state: impl Serialize) -> String {
    serde_json::json!(state)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn shorten_problems(problems: Vec<Cause>) -> Vec<Cause> {
    problems
        .iter()
        .take(8)
        .map(|problem| problem.truncated(1000))
        .collect()
}

/// Keeps as many entries as fit into a section of a report, preferring those with the most
/// problems.
fn fit_section<T: Serialize>(mut all: Vec<T>, problems: impl Fn(&T) -> usize) -> Vec<T> {
    let size = |entry: &T| towpath_wire::cause::beside::size_without_codes(entry);
    if all.iter().map(size).sum::<usize>() > MAX_SECTION_BYTES {
        all.sort_by_key(|entry| Reverse(problems(entry)));
        let mut bytes = 0;
        all.retain(|entry| {
            bytes += size(entry);
            bytes <= MAX_SECTION_BYTES
        });
    }
    all
}
