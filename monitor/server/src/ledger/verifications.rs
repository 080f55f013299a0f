//! The history of verifications: those that nodes make by themselves, and those asked for in the console.

use anyhow::Result;
use towpath_wire::{
    Cause, Name, ShareId, cause,
    command::{Reply, Report, Verification},
};

use super::{
    Ledger, Time, Verified, cut,
    db::{Db, Sql, row, sql},
    exceptions::{self, Fault},
};
use crate::directory::Register;

/// A node tells of its last verification in every report, and with none `remaining` once it has mended them.
pub(super) fn of_result(
    db: &Db,
    node: &Name,
    result: &Verification,
    asked: Option<&Verified>,
    register: &Register,
    told_at: Time,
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
        .unwrap_or_else(|| super::Findings::write(result).into())
        .shortened(8000);
    let (share, subscription) = (result.share.to_string(), cut(&result.subscription, 121));
    let id = super::id(&[node, &subscription, &share, &at]);
    let (by, task) = (
        asked.and_then(|asked| asked.asked_by.as_ref()),
        asked.and_then(|asked| asked.task.as_ref()),
    );
    // The node's health tells of the same one, with less detail.
    let insert = if asked.is_some() {
        sql!("REPLACE INTO verifications")
    } else {
        db.insert_new("verifications")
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
    let fault = Fault {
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
        // An exception from before the node changed hands stays with the former organisation.
        if let Some(moved_at) = register.last_handover(node.as_str(), at) {
            statements.push(exceptions::end_covering(
                &Fault {
                    at: moved_at,
                    ..fault
                },
                "cleared",
                moved_at,
            ));
        }
        statements.push(exceptions::note_unless_covered(
            db, &id, &fault, &cause, outcome, ended_at,
        ));
    }
    if outcome == "repaired" {
        let mended = "UPDATE verifications SET outcome = 'repaired', remaining = 0 WHERE id = ? AND outcome = 'different'";
        statements.extend([
            sql!(mended, &id),
            exceptions::end_covering(&fault, outcome, told_at.max(at)),
        ]);
    }
    statements
}

pub(super) async fn of_report(
    db: &Db,
    node: &Name,
    report: &Report,
    register: &Register,
    at: Time,
) -> Result<Vec<Sql>> {
    let ticket = report.ticket.as_deref().unwrap_or_default();
    let find = sql!(
        "SELECT * FROM verifications WHERE id = ? AND node = ?",
        ticket,
        node
    );
    let Some(asked) = db.rows(find).await?.pop() else {
        return Ok(Vec::new());
    };
    let (mut statements, mut last) = (
        Vec::new(),
        sql!("DELETE FROM verifications WHERE id = ?", ticket),
    );
    for reply in &report.replies {
        match reply {
            Reply::Verified(result) => {
                statements.extend(of_result(db, node, result, Some(&asked), register, at))
            }
            Reply::Failed(why) | Reply::Mistaken(why) => last = failure(ticket, why),
            _ => {}
        }
    }
    Ok([statements, vec![last]].concat())
}

fn failure(ticket: &str, why: &Cause) -> Sql {
    let why = why.shortened(2000);
    let text =
        "UPDATE verifications SET outcome = 'failed', detail = ?, detail_coded = ? WHERE id = ?";
    sql!(text, &why, why.stored_code(), ticket)
}

/// For those that were running when their node stopped.
pub(super) fn cut_short(node: &Name, started_at: Time) -> Sql {
    let text = "UPDATE verifications SET outcome = 'failed', detail = ?, detail_coded = ?
        WHERE node = ? AND outcome = 'running' AND at < ?";
    let why = cause!("node-restarted", "the node was restarted");
    sql!(text, &why, why.stored_code(), node, started_at)
}

/// What somebody has asked for in the console.
pub(crate) struct VerificationTask<'a> {
    pub(crate) node: &'a Name,
    pub(crate) subscription: Option<&'a str>,
    pub(crate) share: Option<&'a ShareId>,
    pub(crate) repair: bool,
    pub(crate) by: &'a str,
}

impl Ledger {
    pub(crate) async fn begin_verification(
        &self,
        ticket: &str,
        task: &VerificationTask<'_>,
        at: Time,
    ) -> Result<()> {
        let subscription = cut(task.subscription.unwrap_or("*"), 121);
        let share = task.share.map(ShareId::to_string).unwrap_or_default();
        let word = if task.repair { "repair" } else { "verify" };
        let row = row![
            ticket,
            at,
            task.node,
            subscription,
            share,
            task.by,
            word,
            "running",
            0i64,
            0i64,
            0i64,
            "",
            None::<&str>
        ];
        self.db()
            .await?
            .commit(sql!("INSERT INTO verifications").values([row]))
            .await
    }

    pub(crate) async fn fail_verification(&self, ticket: &str, why: &Cause) -> Result<()> {
        self.db().await?.commit(vec![failure(ticket, why)]).await
    }
}
