//! Records verifications: those that nodes run by themselves, and those that were ordered in the
//! console.
//!
//! An ordered verification is first stored as `running`, with its ticket as its id. The node's
//! report replaces that row with one for each feed that it verified.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_access::RegistryFacts;
use towpath_wire::command::{CommandReply, CommandReport, Verification};
use towpath_wire::{Cause, Name, ShareId, cause};

use crate::columns::{row_id, truncated};
use crate::db::{LedgerDb, Sql, row, sql};
use crate::exceptions::{self, ExceptionOrigin};
use crate::findings::VerificationFindings;
use crate::read::VerificationRecord;

/// Stores the result for one feed, and begins or ends the feed's exception. `order` is the running
/// verification that it answers, if any.
///
/// A node repeats its last result in every health report. Once it has repaired the differences, the
/// same result comes with none `remaining`.
pub(crate) fn result_statements(
    db: &LedgerDb,
    node: &Name,
    result: &Verification,
    order: Option<&VerificationRecord>,
    registry: &dyn RegistryFacts,
    reported_at: DateTime<Utc>,
) -> Vec<Sql> {
    let Verification {
        at,
        compared,
        found,
        remaining,
        uncaptured,
        ..
    } = *result;
    let outcome = match (&result.error, found, remaining) {
        (Some(_), ..) => "failed",
        (_, 0, _) => "equal",
        (_, _, 0) => "repaired",
        _ => "different",
    };
    let detail = result
        .error
        .clone()
        .unwrap_or_else(|| VerificationFindings::write(result).into())
        .truncated(8000);
    let share = result.share.to_string();
    let subscription = truncated(&result.subscription, 121);
    let id = row_id(&[node, &subscription, &share, &at]);
    let by = order.and_then(|order| order.asked_by.as_ref());
    let task = order.and_then(|order| order.task.as_ref());
    // The node's health report has the same result with less detail, so it must not replace the
    // answer to an order.
    let insert = if order.is_some() {
        sql!("REPLACE INTO verifications")
    } else {
        db.insert_or_ignore("verifications")
    };
    let mut statements = insert.values([row![
        &id,
        at,
        node,
        &subscription,
        &share,
        by,
        task,
        outcome,
        compared,
        found,
        remaining,
        &detail,
        detail.stored_code()
    ]]);
    let origin = ExceptionOrigin {
        kind: "verification",
        node: node.as_str(),
        share: &share,
        subscription: &subscription,
        item: None,
        at,
    };
    if remaining > 0 || found > uncaptured {
        let cause = cause!(
            "differences-found",
            "{found} of {compared} differed",
            found,
            compared
        );
        let ended_at = (remaining == 0).then_some(at);
        // An exception from before a handover stays with the previous organisation.
        if let Some(handover_at) = registry.last_handover(node.as_str(), at) {
            statements.push(exceptions::end_covering(
                &ExceptionOrigin {
                    at: handover_at,
                    ..origin
                },
                "cleared",
                handover_at,
            ));
        }
        statements.push(exceptions::insert_unless_covered(
            db, &id, &origin, &cause, outcome, ended_at,
        ));
    }
    if outcome == "repaired" {
        let mark_repaired = "UPDATE verifications SET outcome = 'repaired', remaining = 0
            WHERE id = ? AND outcome = 'different'";
        statements.extend([
            sql!(mark_repaired, &id),
            exceptions::end_covering(&origin, outcome, reported_at.max(at)),
        ]);
    }
    statements
}

/// Records a node's answer to an ordered verification. A report with an unknown ticket is ignored.
pub(crate) async fn report_statements(
    db: &LedgerDb,
    node: &Name,
    report: &CommandReport,
    registry: &dyn RegistryFacts,
    at: DateTime<Utc>,
) -> Result<Vec<Sql>> {
    let ticket = report.ticket.as_deref().unwrap_or_default();
    let query = sql!(
        "SELECT * FROM verifications WHERE id = ? AND node = ?",
        ticket,
        node
    );
    let Some(order) = db.rows(query).await?.pop() else {
        return Ok(Vec::new());
    };
    let mut statements = Vec::new();
    // The running row is deleted, unless it has to show a failure.
    let mut end_order = sql!("DELETE FROM verifications WHERE id = ?", ticket);
    for reply in &report.replies {
        match reply {
            CommandReply::Verified(result) => statements.extend(result_statements(
                db,
                node,
                result,
                Some(&order),
                registry,
                at,
            )),
            CommandReply::Failed(cause) | CommandReply::UsageError(cause) => {
                end_order = mark_failed(ticket, cause)
            }
            _ => {}
        }
    }
    statements.push(end_order);
    Ok(statements)
}

/// Marks an ordered verification as failed, with the reason.
pub(crate) fn mark_failed(ticket: &str, cause: &Cause) -> Sql {
    let cause = cause.truncated(2000);
    let text =
        "UPDATE verifications SET outcome = 'failed', detail = ?, detail_coded = ? WHERE id = ?";
    sql!(text, &cause, cause.stored_code(), ticket)
}

/// Marks the verifications that were running when their node stopped as failed. `started_at` is
/// when the node last started.
pub(crate) fn fail_interrupted(node: &Name, started_at: DateTime<Utc>) -> Sql {
    let text = "UPDATE verifications SET outcome = 'failed', detail = ?, detail_coded = ?
        WHERE node = ? AND outcome = 'running' AND at < ?";
    let cause = cause!("node-restarted", "the node was restarted");
    sql!(text, &cause, cause.stored_code(), node, started_at)
}

/// A verification or a repair that somebody has ordered in the console.
pub struct VerificationTask<'a> {
    pub node: &'a Name,
    /// The subscription to verify, or `None` for all.
    pub subscription: Option<&'a str>,
    /// One share of that subscription, or `None` for all.
    pub share: Option<&'a ShareId>,
    pub repair: bool,
    /// The account that gave the order.
    pub ordered_by: &'a str,
}

/// Stores an ordered verification as running, with its ticket as its id.
pub(crate) fn insert_running(
    ticket: &str,
    task: &VerificationTask<'_>,
    at: DateTime<Utc>,
) -> Vec<Sql> {
    let subscription = truncated(task.subscription.unwrap_or("*"), 121);
    let share = task.share.map(ShareId::to_string).unwrap_or_default();
    let task_name = if task.repair { "repair" } else { "verify" };
    let row = row![
        ticket,
        at,
        task.node,
        subscription,
        share,
        task.ordered_by,
        task_name,
        "running",
        0i64,
        0i64,
        0i64,
        "",
        None::<&str>
    ];
    sql!("INSERT INTO verifications").values([row])
}
