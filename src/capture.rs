//! `towpath capture`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{Capture, Config};
use towpath_sql::source::Installer;
use towpath_wire::ShareId;

use crate::{
    cli::{CaptureTask, Shares},
    output::{Mistaken, Output},
};

pub(crate) async fn capture(file: &Path, task: CaptureTask, out: Output) -> Result<bool> {
    let config = Config::load(file)?;
    let (Shares { share: name }, wanted, prints) = match task {
        CaptureTask::Install(shares) => (shares, true, false),
        CaptureTask::Remove(shares) => (shares, false, false),
        CaptureTask::Sql { shares, remove } => (shares, !remove, true),
    };
    let shares = Vec::from_iter(
        config.table_shares.iter().filter(|share| name.as_ref().is_none_or(|name| *name == share.name)),
    );
    if shares.is_empty() {
        let which = name.map(|name| format!(" named {name}")).unwrap_or_default();
        return Err(Mistaken(format!(
            "this node has no share of tables{which}; run this where the database is shared"
        ))
        .into());
    }
    let mut results = Vec::new();
    for share in shares {
        let (id, database) =
            (ShareId { source: config.node.clone(), share: share.name.clone() }, &share.database);
        let context = || format!("share {} in {database}", share.name);
        let installer = Installer::plan(share, &id, wanted).await.with_context(context)?;
        let (changed, sql) = (installer.has_work(), installer.script());
        let has_triggers = wanted && share.tables.iter().any(|table| table.capture == Capture::Triggers);
        let said = match (changed, has_triggers) {
            (true, _) if prints => {
                format!("-- For share {id}.\n{}\n{sql}", if has_triggers { RIGHTS } else { "" })
            }
            (true, true) => format!("{id}: the triggers are installed in {database}"),
            (true, false) => format!("{id}: the triggers and change tables are removed from {database}"),
            (false, true) => {
                format!("{}{id}: the triggers are there already", if prints { "-- " } else { "" })
            }
            (false, false) => format!("{}{id}: it has no triggers", if prints { "-- " } else { "" }),
        };
        if !prints {
            installer.run().await.with_context(context)?;
        }
        if !out.json {
            crate::output::verbatim(said + "\n")?;
        }
        results.push(json!({ "share": id, "changed": changed && !prints, "sql": changed.then_some(sql) }));
    }
    out.report(&json!({ "ok": true, "shares": results }), || [])?;
    Ok(true)
}

const RIGHTS: &str = "-- The node's account needs SELECT on the shared tables, SELECT and DELETE on the change tables made here,
-- and SELECT and UPDATE on towpath_checkpoints. On MySQL it also needs TRIGGER on the shared tables, to see theirs.\n";
