//! Statements that begin and end exceptions.
//!
//! An *exception* is the ledger's record of something that went wrong: a failed transfer or letter,
//! differences that a verification found, a broker outage, or a gap. Its `handling` says what is
//! being done about it, and once it has an `ended_at`, how it ended.

use chrono::{DateTime, TimeDelta, Utc};
use towpath_wire::{Cause, Name, cause};

use crate::db::{LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};

/// A health report may describe the node as it was this long before the report was sent. So it
/// cannot clear a failure that is more recent.
const MAX_REPORT_DELAY: TimeDelta = TimeDelta::seconds(5);

/// A statement that excludes this many feeds would be too long.
const MAX_EXCLUDED_FEEDS: usize = 200;

/// Where and when something went wrong. A part that does not apply is empty.
pub(crate) struct ExceptionOrigin<'a> {
    /// One of transfer, letter, verification, outage and gap.
    pub(crate) kind: &'static str,
    pub(crate) node: &'a str,
    pub(crate) share: &'a str,
    pub(crate) subscription: &'a str,
    /// The id of the item that failed.
    pub(crate) item: Option<i64>,
    pub(crate) at: DateTime<Utc>,
}

/// Stores an exception, unless one with this id exists.
pub(crate) fn insert(
    db: &LedgerDb,
    id: &str,
    origin: &ExceptionOrigin,
    subject: &str,
    cause: &Cause,
    handling: &str,
    ended_at: Option<DateTime<Utc>>,
) -> Vec<Sql> {
    let row = row![
        id,
        origin.at,
        origin.node,
        origin.kind,
        origin.share,
        origin.subscription,
        origin.item,
        subject,
        cause,
        cause.stored_code(),
        handling,
        origin.at,
        ended_at
    ];
    let columns = sql!(
        "(id, at, node, kind, share, subscription, item, subject, cause, cause_coded, handling,
            failed_at, ended_at)"
    );
    db.insert_or_ignore("exceptions")
        .append([columns])
        .values([row])
}

/// Returns the condition for the exceptions of the origin's kind and feed that had begun by its
/// time.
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

/// Stores an exception about a whole feed, unless another of the same kind and feed lasted at the
/// origin's time.
pub(crate) fn insert_unless_covered(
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
    let values = "(id, at, node, kind, share, subscription, subject, cause, cause_coded, handling,
        failed_at, ended_at)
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
        sql!(
            "WHERE NOT EXISTS (SELECT 1 FROM exceptions
            WHERE (ended_at IS NULL OR ended_at >= ?) AND",
            at
        ),
        begun_by(origin),
        sql!(")"),
    ])
}

/// Ends, at `at`, the exception about a whole feed that was open at the origin's time.
pub(crate) fn end_covering(origin: &ExceptionOrigin, handling: &str, at: DateTime<Utc>) -> Sql {
    sql!(
        "UPDATE exceptions SET handling = ?, ended_at = ? WHERE ended_at IS NULL AND",
        handling,
        at
    )
    .append([begun_by(origin)])
}

/// Ends a node's open exceptions of one kind, apart from those of the feeds that are
/// `still_failing`. Each of those is a subscription and a share.
///
/// Usually a receipt ends an exception. But none comes when a subscription is removed, or a
/// malformed message is dropped. Returns `None` if too many feeds fail for one statement.
pub(crate) fn clear_resolved(
    node: &Name,
    kind: &'static str,
    still_failing: Vec<(&str, &str)>,
    at: DateTime<Utc>,
) -> Option<Sql> {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ?
        WHERE node = ? AND ended_at IS NULL AND kind = ? AND failed_at < ?";
    let clear = sql!(text, at, node, kind, at - MAX_REPORT_DELAY);
    let exclusions = still_failing
        .iter()
        .map(|(name, share)| sql!("AND NOT (subscription = ? AND share = ?)", *name, *share));
    (still_failing.len() < MAX_EXCLUDED_FEEDS).then(|| clear.append(exclusions))
}

/// Ends the exceptions of a mailbox's parked letters, apart from those whose `subject_key` starts
/// with one of `still_parked`.
pub(crate) fn clear_letters(
    node: &Name,
    share: &str,
    still_parked: &[String],
    at: DateTime<Utc>,
) -> Sql {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ?
        WHERE node = ? AND ended_at IS NULL AND kind = 'letter' AND share = ?
        AND handling = 'parked' AND failed_at < ?";
    let exclusions = still_parked
        .iter()
        .map(|start| sql!("AND subject_key NOT LIKE ?", format!("{start}%")));
    sql!(text, at, node, share, at - MAX_REPORT_DELAY).append(exclusions)
}

/// Splits each exception that was open when its node passed to another organisation. Nothing
/// changes until the ledger has all of the node's messages from before that.
///
/// The previous organisation's part ends at the handover. The new one's part begins without the
/// cause, which may quote the previous one's data. Of the exceptions of feeds, it gets only those
/// of the shares that the node `receives` now.
pub(crate) fn split_at_handover(
    db: &LedgerDb,
    node: &Name,
    handover_at: DateTime<Utc>,
    receives: &[&str],
) -> [Sql; 2] {
    // A node without an outbox has no offset, so none of its earlier messages is still to come.
    let text = "WHERE node = ? AND ended_at IS NULL AND at <= ?
        AND NOT EXISTS (SELECT 1 FROM outbox_offsets
        WHERE outbox_offsets.node = ? AND outbox_offsets.at <= ?)";
    let open_at_handover = sql!(text, node, handover_at, node, handover_at);
    let may_see = sql!("AND (kind NOT IN ('transfer', 'verification') OR share IN")
        .append([Sql::list(receives.iter().copied()), sql!(")")]);
    let cause = cause!(
        "failed-before-move",
        "it had failed before its node came to this organisation"
    );
    let begin = "(id, at, node, kind, share, subscription, item, subject, subject_key, cause,
        cause_coded, handling, failed_at)
        SELECT concat(substr(id, 1, 20), ?), ?, node, kind, share, subscription, item, subject,
        subject_key, ?, ?, handling, ?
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

/// Ends the exceptions of files and rows at a node that has lost its state, and with it all that it
/// had parked.
pub(crate) fn clear_after_state_loss(node: &Name, at: DateTime<Utc>) -> Sql {
    let text = "UPDATE exceptions SET handling = 'cleared', ended_at = ?
        WHERE node = ? AND ended_at IS NULL AND kind = 'transfer'";
    sql!(text, at, node)
}

/// Notes on the exceptions with these ids which account ordered their retry.
pub(crate) fn mark_retried(ids: &[String], by: &str) -> Vec<Sql> {
    let update = |chunk: &[String]| {
        sql!("UPDATE exceptions SET retried_by = ? WHERE id IN", by).append([Sql::list(chunk)])
    };
    ids.chunks(MAX_LIST_LENGTH).map(update).collect()
}
