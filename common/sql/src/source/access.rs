//! The rights that a share's account needs.

use anyhow::Result;
use towpath_config::{Capture, ChangeTable};
use towpath_wire::Cause;

use super::{logs::CHECKPOINTS, shared::PublishedTable};
use crate::{Database, database::with_text, engine::triggers::Log, rights::Need, table::TableName};

/// All that is done to the database while a share with these tables and change tables runs.
fn needed_rights(db: &Database, tables: &[PublishedTable], logs: &[Log]) -> Vec<Need> {
    let engine = db.engine;
    let emptying = |table: &TableName| {
        let quoted = engine.quote_table(table);
        let trials =
            ["SELECT 'x'", "DELETE"].map(|verb| format!("{verb} FROM {quoted} WHERE 1 = 0"));
        Need {
            right: format!("SELECT, DELETE ON {quoted}"),
            trials: trials.into(),
        }
    };
    let reading = |selected: String, quoted: &str| Need {
        right: format!("SELECT ON {quoted}"),
        trials: vec![format!("SELECT {selected} FROM {quoted} kept WHERE 1 = 0")],
    };
    let mut needs = Vec::new();
    for shared in tables {
        needs.extend(db.need_to_enter(&shared.table.name));
        needs.push(reading(
            shared.shape().selected(engine),
            shared.shape().table,
        ));
        match &shared.settings.capture {
            Capture::ChangeTable(ChangeTable {
                table,
                cursor: None,
                ..
            }) => needs.push(emptying(&TableName::parse(table))),
            Capture::ChangeTable(ChangeTable { table, .. }) => {
                needs.push(reading(
                    "'x'".into(),
                    &engine.quote_table(&TableName::parse(table)),
                ));
            }
            _ => {}
        }
    }
    needs.extend(logs.iter().map(|log| emptying(&log.name)));
    if !logs.is_empty() {
        let table = CHECKPOINTS.table;
        let trial = format!("UPDATE {table} SET mark = mark WHERE 1 = 0");
        needs.push(Need {
            right: format!("SELECT, UPDATE ON {table}"),
            trials: vec![trial],
        });
    }
    needs
}

/// Fails with the GRANTs that are missing.
pub(super) async fn require(
    db: &mut Database,
    tables: &[PublishedTable],
    logs: &[Log],
) -> Result<()> {
    let needs = needed_rights(db, tables, logs);
    db.require_rights(needs).await
}

/// The statements that give the account all that it needs, with what lets it see the triggers and a TRUNCATE.
pub(super) async fn grants(
    db: &mut Database,
    tables: &[PublishedTable],
    logs: &[Log],
) -> Result<Vec<String>> {
    let Some(account) = db.account().await? else {
        return Ok(Vec::new());
    };
    let triggers = db.engine.triggers();
    let mut rights = Vec::from_iter(
        needed_rights(db, tables, logs)
            .into_iter()
            .map(|need| need.right),
    );
    if let Some(right) = triggers.right_to_see() {
        let wanted = logs.iter().flat_map(|log| triggers.wanted(log));
        rights.extend(
            wanted.map(|trigger| format!("{right} ON {}", db.engine.quote_table(&trigger.table))),
        );
    }
    rights.extend(
        triggers
            .storage_ids()
            .filter(|_| !logs.is_empty())
            .map(|ids| ids.right.to_owned()),
    );
    let mut grants = Vec::new();
    for grant in rights
        .iter()
        .map(|right| format!("GRANT {right} TO {account}"))
    {
        grants.extend((!grants.contains(&grant)).then_some(grant));
    }
    Ok(grants)
}

/// A setting of the server that is likely to keep the account from making triggers.
pub(super) async fn obstacle(db: &mut Database) -> Result<Option<Cause>> {
    let Some(probe) = db.engine.triggers().obstacle() else {
        return Ok(None);
    };
    let account = db.account().await?.unwrap_or_default();
    Ok(db
        .texts(with_text(probe.query, &account))
        .await?
        .first()
        .map(|name| (probe.explain)(name)))
}
