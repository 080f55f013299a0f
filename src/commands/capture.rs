//! `towpath capture`: installs or removes the triggers that record a shared table's changes, or
//! prints the SQL for a DBA to run.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towpath_config::{CaptureConfig, Config, TableShareConfig};
use towpath_producer::capture::{InstallOptions, TriggerInstaller};
use towpath_wire::ShareId;

use crate::cli::{CaptureArgs, CaptureCommand};
use crate::output::{Output, UsageError, print_bytes, print_stderr};

/// A note at the top of the printed SQL, about its short lock timeout.
const LOCK_TIMEOUT_NOTE: &str = "So as not to hold up the application, it soon gives up on a table that is in use. Then run it again.";

pub(crate) async fn capture(file: &Path, command: CaptureCommand, out: Output) -> Result<bool> {
    let config = Config::load(file)?;
    let wants_triggers = matches!(
        command,
        CaptureCommand::Install(_) | CaptureCommand::Sql { remove: false, .. }
    );
    let prints_sql = matches!(command, CaptureCommand::Sql { .. });
    let (CaptureCommand::Install(args)
    | CaptureCommand::Remove(args)
    | CaptureCommand::Sql { shares: args, .. }) = command;
    let CaptureArgs { share: name } = args;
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
        let id = ShareId {
            source: config.node.clone(),
            share: share.name.clone(),
        };
        results.push(capture_share(share, &id, wants_triggers, prints_sql, out).await?);
    }
    out.report(&json!({ "ok": true, "shares": results }), || [])?;
    Ok(true)
}

/// Brings one share's triggers into the wanted state, or only prints the SQL for that. Returns the
/// share's entry in the JSON report.
async fn capture_share(
    share: &TableShareConfig,
    id: &ShareId,
    wants_triggers: bool,
    prints_sql: bool,
    out: Output,
) -> Result<Value> {
    let database = &share.database;
    let context = || format!("share {} in {database}", share.name);
    let task = InstallOptions {
        wants_triggers,
        is_for_dba: prints_sql,
    };
    let installer = TriggerInstaller::plan(share, id, task)
        .await
        .with_context(context)?;
    let has_work = installer.has_work();
    let sql = installer.script();
    let uses_triggers = share
        .tables
        .iter()
        .any(|table| table.capture == CaptureConfig::Triggers);
    let comment = if prints_sql { "-- " } else { "" };
    let summary = match (has_work, wants_triggers && uses_triggers) {
        (true, _) if prints_sql => format!("-- For share {id}. {LOCK_TIMEOUT_NOTE}\n\n{sql}"),
        (false, _) if prints_sql && !sql.is_empty() => {
            format!("-- For share {id}, whose triggers are as it needs them.\n\n{sql}")
        }
        (true, true) => format!("{id}: the triggers are installed in {database}"),
        (true, false) => {
            format!("{id}: the triggers and change tables are removed from {database}")
        }
        (false, true) => format!("{comment}{id}: the triggers are there already"),
        (false, false) => format!("{comment}{id}: it has no triggers"),
    };
    if !prints_sql {
        let warning = installer.remark().map(|text| format!("warning: {text}"));
        let on_wait = || {
            print_stderr(format!(
                "{id}: a table is in use; waiting for a moment at which it is not"
            ))
        };
        installer.run(on_wait).await.with_context(context)?;
        if let Some(warning) = warning {
            print_stderr(warning);
        }
    }
    if !out.json {
        print_bytes(summary + "\n")?;
    }
    let shows_sql = has_work || (prints_sql && !sql.is_empty());
    Ok(json!({ "share": id, "changed": has_work && !prints_sql, "sql": shows_sql.then_some(sql) }))
}
