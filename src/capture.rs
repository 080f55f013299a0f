//! `towpath capture`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{Capture, Config};
use towpath_sql::source::{Installer, Task};
use towpath_wire::ShareId;

use crate::{
    cli::{CaptureArgs, CaptureCommand},
    output::{Output, UsageError, print_stderr},
};

pub(crate) async fn capture(file: &Path, task: CaptureCommand, out: Output) -> Result<bool> {
    let config = Config::load(file)?;
    let (CaptureArgs { share: name }, wanted, prints) = match task {
        CaptureCommand::Install(shares) => (shares, true, false),
        CaptureCommand::Remove(shares) => (shares, false, false),
        CaptureCommand::Sql { shares, remove } => (shares, !remove, true),
    };
    let shares = Vec::from_iter(
        config
            .table_shares
            .iter()
            .filter(|share| name.as_ref().is_none_or(|name| *name == share.name)),
    );
    if shares.is_empty() {
        let which = name
            .map(|name| format!(" named {name}"))
            .unwrap_or_default();
        return Err(UsageError(format!(
            "this node has no share of tables{which}; run this where the database is shared"
        ))
        .into());
    }
    let mut results = Vec::new();
    for share in shares {
        let (id, database) = (
            ShareId {
                source: config.node.clone(),
                share: share.name.clone(),
            },
            &share.database,
        );
        let context = || format!("share {} in {database}", share.name);
        let installer = Installer::plan(
            share,
            &id,
            Task {
                wants_triggers: wanted,
                is_for_dba: prints,
            },
        )
        .await
        .with_context(context)?;
        let (changed, sql) = (installer.has_work(), installer.script());
        let has_triggers = wanted
            && share
                .tables
                .iter()
                .any(|table| table.capture == Capture::Triggers);
        let said = match (changed, has_triggers) {
            (true, _) if prints => format!("-- For share {id}. {LOCK_TIMEOUT_NOTE}\n\n{sql}"),
            (false, _) if prints && !sql.is_empty() => {
                format!("-- For share {id}, whose triggers are as it needs them.\n\n{sql}")
            }
            (true, true) => format!("{id}: the triggers are installed in {database}"),
            (true, false) => {
                format!("{id}: the triggers and change tables are removed from {database}")
            }
            (false, true) => {
                format!(
                    "{}{id}: the triggers are there already",
                    if prints { "-- " } else { "" }
                )
            }
            (false, false) => format!(
                "{}{id}: it has no triggers",
                if prints { "-- " } else { "" }
            ),
        };
        if !prints {
            let warning = installer.remark().map(|said| format!("warning: {said}"));
            let on_wait = || {
                print_stderr(format!(
                    "{id}: a table is in use; waiting for a moment at which it is not"
                ))
            };
            installer.run(on_wait).await.with_context(context)?;
            warning.into_iter().for_each(print_stderr);
        }
        if !out.json {
            crate::output::print_bytes(said + "\n")?;
        }
        results.push(json!({ "share": id, "changed": changed && !prints, "sql": (changed || (prints && !sql.is_empty())).then_some(sql) }));
    }
    out.report(&json!({ "ok": true, "shares": results }), || [])?;
    Ok(true)
}

const LOCK_TIMEOUT_NOTE: &str = "So as not to hold up the application, it soon gives up on a table that is in use. Then run it again.";
