//! What went wrong, and how each was handled.

use chrono::{DateTime, TimeDelta, Utc};
use towpath_wire::{Cause, Name, cause};

use super::db::{LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};

/// A node may look at itself this long before it sends its report.
const MAX_REPORT_DELAY: TimeDelta = TimeDelta::seconds(5);

pub(super) struct ExceptionOrigin<'a> {
    pub(super) kind: &'static str,
    pub(super) node: &'a str,
    pub(super) share: &'a str,
    pub(super) subscription: &'a str,
    pub(super) item: Option<i64>,
    pub(super) at: DateTime<Utc>,
}

/// Records one, unless it is known.
pub(super) fn insert(
    db: &LedgerDb,
    id: &str,
    origin: &ExceptionOrigin,
    subject: &str,
    cause: &Cause,
    handling: &str,
    ended_at: Option<DateTime<Utc>>,
) -> Vec<Sql> {
    let ExceptionOrigin {
        kind,
        node,
        share,
        subscription,
        item,
        at,
    } = *origin;
    let row = row![
        id,
        at,
        node,
        kind,
        share,
        subscription,
        item,
        subject,
        cause,
        cause.stored_code(),
        handling,
        at,
        ended_at
    ];
    let columns = sql!(
        "(id, at, node, kind, share, subscription, item, subject, cause, cause_coded, handling, failed_at, ended_at)"
    );
    db.insert_or_ignore("exceptions")
        .append([columns])
        .values([row])
}

/// The condition for the exceptions of the fault's kind and feed that had begun by its time.
fn begun_by(origin: &ExceptionOrigin) -> Sql {
    let ExceptionOrigin {
        kind,
        node,
        share,
        subscription,
        at,
        ..
    } = *origin;
    sql!(
        "node = ? AND kind = ? AND share = ? AND subscription = ? AND at <= ?",
        node,
        kind,
        share,
        subscription,
        at
    )
}

/// Records one about a whole feed, unless another of its kind lasted at its time.
pub(super) fn insert_unless_covered(
    db: &LedgerDb,
    id: &str,
    origin: &ExceptionOrigin,
    cause: &Cause,
    handling: &str,
    ended_at: Option<DateTime<Utc>>,
) -> Sql {
    let ExceptionOrigin {
        kind,
        node,
        share,
        subscription,
        at,
        ..
    } = *origin;
    let values = "(id, at, node, kind, share, subscription, subject, cause, cause_coded, handling, failed_at, ended_at)
        SELECT ?, ?, ?, ?, ?, ?, '', ?, ?, ?, ?, ? FROM (SELECT 1) AS one";
    db.insert_or_ignore("exceptions").append([
        sql!(
            values,
            id,
            at,
            node,
            kind,
            share,
            subscription,
            cause,
            cause.stored_code(),
            handling,
            at,
            ended_at
        ),
        sql!("WHERE NOT EXISTS (SELECT 1 FROM exceptions WHERE (ended_at IS NULL OR ended_at >= ?) AND", at),
        begun_by(origin),
        sql!(")"),
    ])
}

/// Ends the exception about a whole feed that was open at the fault's time.
pub(super) fn end_covering(origin: &ExceptionOrigin, handling: &str, at: DateTime<Utc>) -> Sql {
    sql!(
        "UPDATE exceptions SET handling = ?, ended_at = ? WHERE ended_at IS NULL AND",
        handling,
        at
    )
    .append([begun_by(origin)])
}

/// Ends a node's exceptions of one kind that no receipt has ended, but for those of the feeds that still fail.
/// No receipt comes when a subscription is removed, or a malformed message is dropped.
pub(super) fn clear_resolved(
    node: &Name,
    kind: &'static str,
    still_failing: Vec<(&str, &str)>,
    at: DateTime<Utc>,
) -> Option<Sql> {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ? WHERE node = ? AND ended_at IS NULL AND kind = ? AND failed_at < ?";
    let clear = sql!(text, at, node, kind, at - MAX_REPORT_DELAY);
    let exclusions = still_failing
        .iter()
        .map(|(name, share)| sql!("AND NOT (subscription = ? AND share = ?)", *name, *share));
    (still_failing.len() < 200).then(|| clear.append(exclusions))
}

/// Ends the exceptions of a mailbox's parked letters, but for those whose `subject_key` has one of these starts.
pub(super) fn clear_letters(
    node: &Name,
    share: &str,
    still_parked: &[String],
    at: DateTime<Utc>,
) -> Sql {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ?
        WHERE node = ? AND ended_at IS NULL AND kind = 'letter' AND share = ? AND handling = 'parked' AND failed_at < ?";
    let exclusions = still_parked
        .iter()
        .map(|start| sql!("AND subject_key NOT LIKE ?", format!("{start}%")));
    sql!(text, at, node, share, at - MAX_REPORT_DELAY).append(exclusions)
}

/// Divides the exceptions that were open when a node changed hands, once the ledger has all of the time before that.
/// The former organisation's part ends there. The new one's begins without the cause, which may quote the former's data.
/// Of the node's feeds, it gets only the exceptions of the shares that the node `receives` now.
pub(super) fn split_at_handover(
    db: &LedgerDb,
    node: &Name,
    handover_at: DateTime<Utc>,
    receives: &[&str],
) -> [Sql; 2] {
    // A node without an outbox has no offset, and nothing of the time before that is still to come.
    let text = "WHERE node = ? AND ended_at IS NULL AND at <= ?
        AND NOT EXISTS (SELECT 1 FROM outbox_offsets WHERE outbox_offsets.node = ? AND outbox_offsets.at <= ?)";
    let open_at_handover = sql!(text, node, handover_at, node, handover_at);
    let may_see = sql!("AND (kind NOT IN ('transfer', 'verification') OR share IN")
        .append([Sql::list(receives.iter().copied()), sql!(")")]);
    let cause = cause!(
        "failed-before-move",
        "it had failed before its node came to this organisation"
    );
    let begin = "(id, at, node, kind, share, subscription, item, subject, subject_key, cause, cause_coded, handling, failed_at)
        SELECT concat(substr(id, 1, 20), ?), ?, node, kind, share, subscription, item, subject, subject_key, ?, ?, handling, ?
        FROM exceptions AS former";
    let id_ending = format!("{:012x}", handover_at.timestamp_millis());
    let at = handover_at + TimeDelta::milliseconds(1);
    [
        db.insert_or_ignore("exceptions").append([
            sql!(begin, id_ending, at, &cause, cause.stored_code(), at),
            open_at_handover.clone(),
            may_see,
        ]),
        sql!(
            "UPDATE exceptions SET handling = 'cleared', ended_at = ?",
            handover_at
        )
        .append([open_at_handover]),
    ]
}

/// Ends the exceptions of files and rows at a node that has lost its state, and with it all that it had parked.
pub(super) fn clear_after_state_loss(node: &Name, at: DateTime<Utc>) -> Sql {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ? WHERE node = ? AND ended_at IS NULL AND kind = 'transfer'";
    sql!(text, at, node)
}

/// Notes on the exceptions with these ids which account ordered their retry.
pub(super) fn mark_retried(ids: &[String], by: &str) -> Vec<Sql> {
    let update = |chunk: &[String]| {
        sql!("UPDATE exceptions SET retried_by = ? WHERE id IN", by).append([Sql::list(chunk)])
    };
    ids.chunks(MAX_LIST_LENGTH).map(update).collect()
}
