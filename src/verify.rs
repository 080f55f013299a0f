//! `towpath verify`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_wire::command::{Command, Reply, Verification};

use crate::{
    client,
    output::{Output, count},
    progress,
};

pub(crate) async fn verify(
    file: &Path,
    subscription: Option<String>,
    repair: bool,
    out: Output,
) -> Result<bool> {
    let (bar, mut results) = (progress::bar(), Vec::new());
    let called = client::call(file, Command::Verify { subscription, repair }, |reply| {
        match reply {
            Reply::Step(step) => {
                bar.set_prefix(step.doing);
                bar.set_length(step.total);
                bar.set_position(step.done);
            }
            Reply::Verified(verification) => results.push(verification),
            _ => {}
        }
        Ok(())
    });
    let called = called.await;
    bar.finish_and_clear();
    called?;
    let ok = results.iter().all(Verification::passed);
    out.report(&json!({ "ok": ok, "results": results }), || results.iter().flat_map(describe))?;
    Ok(ok)
}

fn describe(result: &Verification) -> Vec<String> {
    let title = match result.share.to_string() {
        share if share == result.subscription => share,
        share => format!("{} of {share}", result.subscription),
    };
    let mut lines = vec![format!("{title}: {}", summary(result))];
    let named = result.differences.iter();
    lines.extend(named.map(|difference| {
        format!("  {:9} {}", format!("{:?}", difference.kind).to_lowercase(), difference.path)
    }));
    let unnamed = result.found - result.differences.len() as u64;
    lines.extend((unnamed > 0).then(|| format!("  and {unnamed} more")));
    lines
}

pub(crate) fn summary(result: &Verification) -> String {
    let (files, found) = (count(result.files, "file"), count(result.found, "difference"));
    match (&result.error, result.found, result.remaining) {
        (Some(why), ..) => format!("not verified: {why}"),
        (_, 0, _) => format!("{files}, no difference"),
        (_, _, 0) => format!("{files}, {found}, repaired"),
        (_, all, remaining) if all == remaining => format!("{files}, {found}"),
        (_, _, remaining) => format!("{files}, {found}, {remaining} left after repair"),
    }
}
