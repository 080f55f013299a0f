//! The rights that a share's database account needs: checks them, and writes the GRANTs for them.

use anyhow::Result;
use towpath_config::CaptureConfig;
use towpath_sql::Database;
use towpath_sql::dialect::{RequiredRight, with_text};
use towpath_sql::table::TableName;
use towpath_wire::Cause;

use super::checkpoint::CHECKPOINTS;
use super::published_table::PublishedTable;
use super::trigger_sql;
use super::trigger_sql::TriggerLog;

/// Fails if the account lacks a right. The error has the GRANTs that are missing.
pub(super) async fn require(
    db: &mut Database,
    tables: &[PublishedTable],
    logs: &[TriggerLog],
) -> Result<()> {
    let needs = needed_rights(db, tables, logs);
    db.require_rights(needs).await
}

/// Returns the GRANTs for all that the account needs, including what lets it see the triggers and a
/// TRUNCATE. For an engine without accounts, there are none.
pub(super) async fn statements(
    db: &mut Database,
    tables: &[PublishedTable],
    logs: &[TriggerLog],
) -> Result<Vec<String>> {
    let Some(account) = db.account().await? else {
        return Ok(Vec::new());
    };
    let triggers = trigger_sql::for_dialect(db.dialect);
    let needed = needed_rights(db, tables, logs);
    let mut rights = Vec::from_iter(needed.into_iter().map(|need| need.right));
    if let Some(right) = triggers.right_to_see() {
        for trigger in logs.iter().flat_map(|log| triggers.wanted(log)) {
            let table = db.dialect.quote_table(&trigger.table);
            rights.push(format!("{right} ON {table}"));
        }
    }
    if !logs.is_empty()
        && let Some(ids) = db.dialect.storage_ids()
    {
        rights.push(ids.right.to_owned());
    }

    let mut grants = Vec::new();
    for right in rights {
        let grant = format!("GRANT {right} TO {account}");
        if !grants.contains(&grant) {
            grants.push(grant);
        }
    }
    Ok(grants)
}

/// Describes a setting of the server that is likely to keep the account from creating triggers.
pub(super) async fn trigger_obstacle(db: &mut Database) -> Result<Option<Cause>> {
    let Some(probe) = trigger_sql::for_dialect(db.dialect).obstacle_query() else {
        return Ok(None);
    };
    let account = db.account().await?.unwrap_or_default();
    let settings = db.texts(with_text(probe.query, &account)).await?;
    Ok(settings.first().map(|setting| (probe.explain)(setting)))
}

/// Lists every right that is used while a share with these tables and trigger logs runs. Each comes
/// with harmless statements that test it.
fn needed_rights(
    db: &Database,
    tables: &[PublishedTable],
    logs: &[TriggerLog],
) -> Vec<RequiredRight> {
    let dialect = db.dialect;
    let mut needs = Vec::new();
    for published in tables {
        let shape = published.shape();
        needs.extend(db.schema_right(&published.table.name));
        needs.push(right_to_read(shape.table, &shape.select_list(dialect)));
        if let CaptureConfig::ChangeTable(changes) = &published.config.capture {
            let table = dialect.quote_table(&TableName::parse(&changes.table));
            needs.push(match changes.cursor {
                Some(_) => right_to_read(&table, "'x'"),
                None => right_to_empty(&table),
            });
        }
    }
    for log in logs {
        needs.push(right_to_empty(&dialect.quote_table(&log.name)));
    }
    if !logs.is_empty() {
        let table = CHECKPOINTS.table;
        needs.push(RequiredRight {
            right: format!("SELECT, UPDATE ON {table}"),
            test_statements: vec![format!("UPDATE {table} SET mark = mark WHERE 1 = 0")],
        });
    }
    needs
}

fn right_to_read(table: &str, columns: &str) -> RequiredRight {
    RequiredRight {
        right: format!("SELECT ON {table}"),
        test_statements: vec![format!("SELECT {columns} FROM {table} kept WHERE 1 = 0")],
    }
}

fn right_to_empty(table: &str) -> RequiredRight {
    RequiredRight {
        right: format!("SELECT, DELETE ON {table}"),
        test_statements: vec![
            format!("SELECT 'x' FROM {table} WHERE 1 = 0"),
            format!("DELETE FROM {table} WHERE 1 = 0"),
        ],
    }
}
