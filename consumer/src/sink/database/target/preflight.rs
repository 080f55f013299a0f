//! What `towpath check` can find out about a target without its source: mainly whether the account
//! has the rights that it needs.

use anyhow::{Result, bail, ensure};
use towpath_config::TableDestinationConfig;
use towpath_sql::Database;
use towpath_sql::database::metadata_table::with_texts;
use towpath_sql::dialect::RequiredRight;
use towpath_sql::driver::OpenMode;
use towpath_sql::table::{Column, Table, TableName};
use towpath_wire::{Name, cause};

use super::checkpoint::{CHECKPOINTS, FeedCheckpoint};
use crate::sink::database::write::{RulesSubject, TableRules};

/// A subscription, as far as the check of its target needs it.
pub struct CheckedSubscription<'a> {
    pub node: &'a Name,
    pub subscription: &'a str,
    pub into: &'a TableDestinationConfig,
    pub is_mirror: bool,
}

/// Fails with the GRANTs that the subscription would lack, and otherwise returns warnings. Nothing
/// is changed.
///
/// The subscription's tables are those that it has saved into, and those that its config names. If
/// there are none yet, any table that the account sees might be one. What is missing for those is
/// mostly a warning.
pub async fn check(checked: CheckedSubscription<'_>) -> Result<Vec<String>> {
    let mut db = Database::open(checked.into.database.with_password(), OpenMode::Read).await?;
    let checkpoints = db.describe(&CHECKPOINTS.name()).await?;
    let mut warnings = Vec::from_iter(db.caveat().map(String::from));
    if db.account().await?.is_none() {
        return Ok(warnings);
    }
    let mut names = known_targets(&mut db, &checked, checkpoints.as_ref()).await?;
    let is_guess = names.is_empty();
    if is_guess {
        names = visible_tables(&mut db).await?;
    }
    let subjects = Vec::from_iter(names.iter().map(|target| RulesSubject {
        target,
        source: None,
    }));
    let (rules, _) = TableRules::read(&mut db, &subjects, &[]).await?;

    let mut needs = Vec::new();
    for (name, rules) in names.iter().zip(&rules) {
        if rules.table.is_none() {
            needs.extend(need_to_create(&mut db, name.schema.as_deref()).await?);
        }
    }
    if checkpoints.is_none() || names.is_empty() {
        needs.extend(need_to_create(&mut db, None).await?);
    }
    if !is_guess {
        for rules in &rules {
            if let Some(table) = &rules.table {
                needs.push(need_to_write(&db, table, checked.is_mirror));
            }
            needs.extend(rules.related_tables().map(|table| need_to_read(&db, table)));
        }
    }
    db.require_rights(needs).await?;

    if is_guess {
        warnings.extend(creation_warning(&mut db).await?);
        warnings.extend(unwritable_tables(&mut db, checked.is_mirror).await?);
    }
    warnings.extend(hidden_triggers_warning(&rules));
    require_switch_right(&names, &rules, is_guess)?;
    Ok(warnings)
}

/// The tables that the config names, and those that the checkpoints name. Fails if the table of
/// checkpoints exists and cannot be written.
async fn known_targets(
    db: &mut Database,
    checked: &CheckedSubscription<'_>,
    checkpoints: Option<&Table>,
) -> Result<Vec<TableName>> {
    let mut names: Vec<TableName> = checked
        .into
        .named_targets()
        .map(|(table, mapping)| TableName::parse(&table).mapped_by(&mapping))
        .collect();
    if let Some(checkpoints) = checkpoints {
        let need = need_to_write(db, checkpoints, false);
        db.require_rights(vec![need]).await?;
        names.extend(FeedCheckpoint::targets_of(db, checked.node, checked.subscription).await?);
    }
    names.sort_by_key(ToString::to_string);
    names.dedup();
    Ok(names)
}

/// A warning if the account cannot create a table in its default schema.
async fn creation_warning(db: &mut Database) -> Result<Option<String>> {
    let need = need_to_create(db, None).await?;
    let missing = db.missing_grants(Vec::from_iter(need)).await?;
    Ok(missing
        .first()
        .map(|grant| format!("a table that is missing can be made only after {grant}")))
}

/// A warning if the account cannot see the triggers of some tables that exist.
fn hidden_triggers_warning(rules: &[TableRules]) -> Option<String> {
    let grants: Vec<_> = rules
        .iter()
        .filter(|rules| rules.table.is_some())
        .filter_map(TableRules::missing_trigger_grant)
        .collect();
    let grant = grants.first()?;
    Some(format!(
        "the account cannot see triggers, so all tables are compared after a load or a repair; have a DBA run {grant}{}",
        and_more(&grants)
    ))
}

/// Fails if a table has foreign keys or triggers that get in the way, and the account may not
/// switch them off.
fn require_switch_right(names: &[TableName], rules: &[TableRules], is_guess: bool) -> Result<()> {
    for (name, rules) in names.iter().zip(rules) {
        let Some((grant, obstacle)) = rules.missing_switch_grant.as_ref().zip(rules.obstacle())
        else {
            continue;
        };
        let problem = cause!(
            "rules-may-refuse",
            "{obstacle} of {table} may refuse or alter what the source has; have a DBA run {grant}",
            obstacle,
            table = name,
            grant
        );
        ensure!(is_guess, problem);
        bail!(cause!(
            "advice-include",
            "{why}. If the share has no such table, list its tables in `include`",
            why = problem
        ));
    }
    Ok(())
}

/// The users' tables in the default schema that the account can see.
async fn visible_tables(db: &mut Database) -> Result<Vec<TableName>> {
    // These tables may not be the subscription's. They are worth checking only where foreign keys
    // can be switched off.
    let has_switch = db.dialect.foreign_key_switch().is_some();
    let Some(home) = db.default_schema().await?.filter(|_| has_switch) else {
        return Ok(Vec::new());
    };
    let sql = "SELECT CONCAT(table_name, '') FROM information_schema.tables WHERE table_schema = ? AND table_type = 'BASE TABLE'";
    let names = db.texts(with_texts(db.dialect, sql, &[&home])).await?;
    Ok(names
        .into_iter()
        .filter(|name| !name.starts_with("towpath_"))
        .map(|name| TableName { schema: None, name })
        .collect())
}

/// A warning about existing tables that the account could not write, if they turned out to be the
/// subscription's.
async fn unwritable_tables(db: &mut Database, deletes: bool) -> Result<Option<String>> {
    let Some(query) = db.dialect.own_tables_query() else {
        return Ok(None);
    };
    let mut needs = Vec::new();
    for name in db.texts(query).await? {
        if name.starts_with("towpath_") {
            continue;
        }
        let table = db.describe(&TableName { schema: None, name }).await?;
        needs.extend(table.map(|table| need_to_write(db, &table, deletes)));
    }
    let missing = db.missing_grants(needs).await?;
    Ok(missing.first().map(|grant| {
        format!(
            "a table that is there can be written only after {grant}{}",
            and_more(&missing)
        )
    }))
}

/// The end of a warning that names only the first of these GRANTs.
fn and_more<T>(grants: &[T]) -> String {
    if grants.len() > 1 {
        format!(", and likewise for {} more", grants.len() - 1)
    } else {
        String::new()
    }
}

/// The right to create a table in this schema, or in the default one. `None` if the dialect cannot
/// test that.
async fn need_to_create(db: &mut Database, schema: Option<&str>) -> Result<Option<RequiredRight>> {
    let dialect = db.dialect;
    let test_table = TableName {
        schema: schema.map(String::from),
        name: "towpath_rehearsal".into(),
    };
    let create = format!("CREATE TABLE {} (id int)", dialect.quote_table(&test_table));
    let default_schema = db.default_schema().await?;
    let Some(create) = dialect.dry_run_create(create) else {
        return Ok(None);
    };
    let mut test_statements =
        Vec::from_iter(schema.and_then(|schema| dialect.create_schema(schema)));
    test_statements.push(create);
    let schema = schema.or(default_schema.as_deref()).unwrap_or("public");
    Ok(Some(RequiredRight {
        right: dialect.right_to_create(&dialect.quote(schema)),
        test_statements,
    }))
}

fn need_to_read(db: &Database, table: &TableName) -> RequiredRight {
    let quoted = db.dialect.quote_table(table);
    RequiredRight {
        right: format!("SELECT ON {quoted}"),
        test_statements: vec![format!("SELECT 'x' FROM {quoted} WHERE 1 = 0")],
    }
}

/// The rights to write a table. They are tested by statements that match no row.
fn need_to_write(db: &Database, table: &Table, deletes: bool) -> RequiredRight {
    let quoted = db.dialect.quote_table(&table.name);
    let is_writable = |column: &&Column| !column.generated && !column.is_immutable;
    let mut statements = Vec::new();
    if let Some(column) = table.columns.iter().find(is_writable) {
        let name = db.dialect.quote(&column.name);
        statements.push(format!(
            "INSERT INTO {quoted} ({name}) SELECT {name} FROM {quoted}"
        ));
        statements.push(format!("UPDATE {quoted} SET {name} = {name}"));
    }
    if deletes {
        statements.push(format!("DELETE FROM {quoted}"));
    }
    let delete = if deletes { ", DELETE" } else { "" };
    RequiredRight {
        right: format!("SELECT, INSERT, UPDATE{delete} ON {quoted}"),
        test_statements: statements
            .into_iter()
            .map(|statement| statement + " WHERE 1 = 0")
            .collect(),
    }
}
