//! `towpath verify`: has the running node compare what it has saved with what the producer has, and
//! repair the differences if asked.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_wire::command::{Command, CommandReply, Verification, VerificationScope};

use crate::output::{Output, count, unit};
use crate::{client, progress};

pub(crate) async fn verify(
    file: &Path,
    subscription: Option<String>,
    repair: bool,
    out: Output,
) -> Result<bool> {
    let bar = progress::bar();
    let mut results = Vec::new();
    let on_reply = |reply| {
        match reply {
            CommandReply::Progress(step) => {
                bar.set_prefix(step.activity);
                bar.set_length(step.total);
                bar.set_position(step.done);
            }
            CommandReply::Verified(verification) => results.push(verification),
            _ => {}
        }
        Ok(())
    };
    let command = Command::Verify {
        subscription,
        repair,
    };
    let called = client::call(file, command, on_reply).await;
    bar.finish_and_clear();
    called?;
    let ok = results.iter().all(Verification::passed);
    out.report(&json!({ "ok": ok, "results": results }), || {
        results.iter().flat_map(describe)
    })?;
    Ok(ok)
}

fn describe(result: &Verification) -> Vec<String> {
    let title = match result.share.to_string() {
        share if share == result.subscription => share,
        share => format!("{} of {share}", result.subscription),
    };
    let mut lines = vec![format!("{title}: {}", summary(result))];
    for difference in &result.differences {
        let kind = format!("{:?}", difference.kind).to_lowercase();
        lines.push(format!("  {kind:9} {}", difference.subject));
    }
    let unnamed = result.found - result.differences.len() as u64;
    if unnamed > 0 {
        lines.push(format!("  and {unnamed} more"));
    }
    lines.extend(result.notes.iter().map(|note| format!("  {note}")));
    lines
}

/// A verification's result in one line. `towpath status` shows this too.
pub(crate) fn summary(result: &Verification) -> String {
    let all = count(result.compared, unit(result.kind));
    let found = count(result.found, "difference");
    match (&result.error, result.found, result.remaining) {
        (Some(why), ..) => format!("not verified: {why}"),
        (_, 0, _) => match result.scope {
            VerificationScope::Contents => format!("{all}, no difference"),
            VerificationScope::Deliveries => {
                format!(
                    "{all} at the source, each saved here once; what the folder holds now was not checked"
                )
            }
            VerificationScope::Group => {
                format!("{all} at the source, and the group has got through every change")
            }
        },
        (_, _, 0) => format!("{all}, {found}, repaired"),
        (_, number, remaining) if number == remaining => format!("{all}, {found}"),
        (_, _, remaining) => format!("{all}, {found}, {remaining} left after repair"),
    }
}
