//! Finds the GRANTs that the account lacks to see a table's triggers, and to switch foreign keys
//! off.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::table::TableName;

/// The GRANT that the account lacks to see the table's triggers, if it lacks one.
///
/// No statement can test this right without changing something, so the account's grants are read.
pub(super) async fn missing_for_triggers(
    db: &mut Database,
    table: &TableName,
) -> Result<Option<String>> {
    let dialect = db.dialect;
    let Some(query) = dialect.trigger_grants_query() else {
        return Ok(None);
    };
    let schema = table.schema.clone().or(db.default_schema().await?);
    let schema = dialect.quote(&schema.unwrap_or_default());
    let qualified = format!("{schema}.{}", dialect.quote(&table.name));
    let covering_objects = ["*.*".to_owned(), format!("{schema}.*"), qualified.clone()];
    let covers_table = |grant: &String| {
        let (rights, object) = grant.split_once(" ON ").unwrap_or_default();
        let object = object.replace("\\_", "_");
        let has_right = rights.contains("TRIGGER") || rights.contains("ALL PRIVILEGES");
        has_right
            && covering_objects
                .iter()
                .any(|covering| object.starts_with(covering))
    };
    if db.texts(query).await?.iter().any(covers_table) {
        return Ok(None);
    }
    let account = db.account().await?;
    Ok(account.map(|account| format!("GRANT TRIGGER ON {qualified} TO {account}")))
}

/// The GRANT that the account lacks to switch foreign keys off, if it lacks one.
pub(super) async fn missing_for_switch(db: &mut Database) -> Result<Option<String>> {
    let switch = db.dialect.foreign_key_switch();
    let Some(right) = switch.and_then(|switch| switch.right) else {
        return Ok(None);
    };
    db.run_all(vec![db.dialect.begin(), right.attempt]).await?;
    let has_right = !db.rows(right.succeeded).await?.is_empty();
    db.run("ROLLBACK").await?;
    if has_right {
        return Ok(None);
    }
    let account = db.account().await?;
    Ok(account.map(|account| format!("GRANT {} TO {account}", right.name)))
}
