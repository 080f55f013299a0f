//! What `towpath check` can tell of a target without its source.

use anyhow::{Result, bail, ensure};
use towpath_config::IntoTables;
use towpath_wire::{Name, cause};

use super::standing::{CHECKPOINTS, FeedCheckpoint};
use crate::{
    Access, Database,
    notes::with_texts,
    rights::Need,
    table::{Table, TableName},
    write::{RulesSubject, TableRules},
};

/// A subscription, as far as its target is concerned.
pub struct Saving<'a> {
    pub node: &'a Name,
    pub subscription: &'a str,
    pub into: &'a IntoTables,
    pub is_mirror: bool,
}

/// Fails with the GRANTs that the subscription would lack, and returns warnings. It changes nothing.
///
/// Its tables are those that it has saved into, and those that its config names. Before it has any, they may be any that
/// the account sees.
pub async fn check(saving: Saving<'_>) -> Result<Vec<String>> {
    let mut db = Database::open(saving.into.database.with_password(), Access::Read).await?;
    let positions = db.describe(&CHECKPOINTS.name()).await?;
    let mut warnings = Vec::from_iter(db.caveat().map(String::from));
    if db.account().await?.is_none() {
        return Ok(warnings);
    }
    let mut names = Vec::from_iter(
        saving
            .into
            .named_targets()
            .map(|(table, mapping)| TableName::parse(&table).mapped_by(&mapping)),
    );
    if let Some(positions) = &positions {
        db.require_rights(vec![need_to_write(&db, positions, false)])
            .await?;
        names.extend(FeedCheckpoint::targets_of(&mut db, saving.node, saving.subscription).await?);
    }
    names.sort_by_key(ToString::to_string);
    names.dedup();
    let is_guess = names.is_empty();
    if is_guess {
        names = visible_tables(&mut db).await?;
    }
    let subjects = Vec::from_iter(names.iter().map(|target| RulesSubject {
        target,
        source: None,
    }));
    let (rules, _) = TableRules::read(&mut db, &subjects, &[]).await?;

    let home = TableName {
        schema: None,
        name: String::new(),
    };
    let absent = names
        .iter()
        .zip(&rules)
        .filter(|(_, rules)| rules.table.is_none())
        .map(|(name, _)| name);
    let to_make = absent.chain((positions.is_none() || names.is_empty()).then_some(&home));
    let mut needs = Vec::new();
    for name in Vec::from_iter(to_make) {
        needs.extend(need_to_create(&mut db, name).await?);
    }
    for rules in rules.iter().filter(|_| !is_guess) {
        needs.extend(
            rules
                .table
                .as_ref()
                .map(|table| need_to_write(&db, table, saving.is_mirror)),
        );
        needs.extend(
            rules
                .related_tables()
                .map(|relative| need_to_read(&db, relative)),
        );
    }
    db.require_rights(needs).await?;

    if is_guess {
        let need = need_to_create(&mut db, &home).await?;
        let missing = db.missing_grants(Vec::from_iter(need)).await?;
        warnings.extend(
            missing
                .iter()
                .map(|grant| format!("a table that is missing can be made only after {grant}")),
        );
        warnings.extend(unwritable_tables(&mut db, saving.is_mirror).await?);
    }
    let blind = Vec::from_iter(
        rules
            .iter()
            .filter(|rules| rules.table.is_some())
            .filter_map(TableRules::missing_trigger_grant),
    );
    warnings.extend(blind.first().map(|grant| {
        format!("the account cannot see triggers, so all tables are compared after a load or a repair; have a DBA run {grant}{}", and_more(&blind))
    }));
    require_switch_right(&names, &rules, is_guess)?;
    Ok(warnings)
}

/// Fails if a table has rules that get in the way, and the account cannot write past them.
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

async fn visible_tables(db: &mut Database) -> Result<Vec<TableName>> {
    // Only an engine with a right to bypass its rules has more to say of tables that may not be the subscription's.
    let has_right = db.engine.foreign_key_switch().is_some();
    let Some(home) = db.home().await?.filter(|_| has_right) else {
        return Ok(Vec::new());
    };
    let sql = "SELECT CONCAT(table_name, '') FROM information_schema.tables WHERE table_schema = ? AND table_type = 'BASE TABLE'";
    let names = db.texts(with_texts(db.engine, sql, &[&home])).await?;
    Ok(names
        .into_iter()
        .filter(|name| !name.starts_with("towpath_"))
        .map(|name| TableName { schema: None, name })
        .collect())
}

/// A warning about the tables that are there, and that the account could not write if they turned out to be the subscription's.
async fn unwritable_tables(db: &mut Database, is_removal: bool) -> Result<Option<String>> {
    let Some(query) = db.engine.own_tables_query() else {
        return Ok(None);
    };
    let mut needs = Vec::new();
    for name in db
        .texts(query)
        .await?
        .into_iter()
        .filter(|name| !name.starts_with("towpath_"))
    {
        let table = db.describe(&TableName { schema: None, name }).await?;
        needs.extend(table.map(|table| need_to_write(db, &table, is_removal)));
    }
    let missing = db.missing_grants(needs).await?;
    Ok(missing.first().map(|grant| {
        format!(
            "a table that is there can be written only after {grant}{}",
            and_more(&missing)
        )
    }))
}

/// What follows the first of some GRANTs in a warning.
fn and_more<T>(grants: &[T]) -> String {
    if grants.len() > 1 {
        format!(", and likewise for {} more", grants.len() - 1)
    } else {
        String::new()
    }
}

/// What it takes to make a table beside this one.
async fn need_to_create(db: &mut Database, table: &TableName) -> Result<Option<Need>> {
    let dialect = db.engine;
    let beside = TableName {
        name: "towpath_rehearsal".into(),
        ..table.clone()
    };
    let schema = table
        .schema
        .clone()
        .or(db.home().await?)
        .unwrap_or("public".into());
    let making_schema = table
        .schema
        .as_deref()
        .and_then(|schema| dialect.create_schema(schema));
    let create = dialect.dry_run_create(format!(
        "CREATE TABLE {} (id int)",
        dialect.quote_table(&beside)
    ));
    Ok(create.map(|create| Need {
        right: dialect.right_to_create(&dialect.quote(&schema)),
        trials: making_schema.into_iter().chain([create]).collect(),
    }))
}

fn need_to_read(db: &Database, table: &TableName) -> Need {
    let quoted = db.engine.quote_table(table);
    Need {
        right: format!("SELECT ON {quoted}"),
        trials: vec![format!("SELECT 'x' FROM {quoted} WHERE 1 = 0")],
    }
}

fn need_to_write(db: &Database, table: &Table, is_removal: bool) -> Need {
    let quoted = db.engine.quote_table(&table.name);
    let plain = table
        .columns
        .iter()
        .find(|column| !column.generated && !column.is_immutable);
    let storing = plain
        .map(|column| db.engine.quote(&column.name))
        .into_iter()
        .flat_map(|name| {
            [
                format!("INSERT INTO {quoted} ({name}) SELECT {name} FROM {quoted}"),
                format!("UPDATE {quoted} SET {name} = {name}"),
            ]
        });
    let trials = storing.chain(is_removal.then(|| format!("DELETE FROM {quoted}")));
    Need {
        right: format!(
            "SELECT, INSERT, UPDATE{} ON {quoted}",
            if is_removal { ", DELETE" } else { "" }
        ),
        trials: trials.map(|trial| trial + " WHERE 1 = 0").collect(),
    }
}
