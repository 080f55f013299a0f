//! Renames and widens the columns of a target table when its source has done so.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::Dialect;
use towpath_sql::error::LockTimeout;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::message::section::SectionColumn;
use towpath_sql::table::{Column, Table};
use towpath_sql::value::ColumnType;

/// A source column that seems to have been renamed.
#[derive(Clone, Copy)]
pub(super) struct ColumnRename<'a> {
    pub(super) old: &'a SectionColumn,
    pub(super) new: &'a SectionColumn,
}

/// Guesses which source columns were renamed.
///
/// No catalogue tells a rename from a drop and an add. It counts as a rename if the new column is
/// where the old one was, and is of the same type family. Either way, the comparison that follows
/// gives the column the source's values.
pub(super) fn renamed_columns<'a>(
    previous: &'a [SectionColumn],
    now: &'a [SectionColumn],
) -> Vec<ColumnRename<'a>> {
    let mut gained = unmatched_columns(now, previous);
    let mut renames = Vec::new();
    for (anchor, old) in unmatched_columns(previous, now) {
        let is_successor = |(new_anchor, new): &(_, &SectionColumn)| {
            *new_anchor == anchor && new.kind.family() == old.kind.family()
        };
        if let Some(index) = gained.iter().position(is_successor) {
            let (_, new) = gained.remove(index);
            renames.push(ColumnRename { old, new });
        }
    }
    renames
}

/// The columns that `others` lacks. Each comes with its anchor: the name of the nearest column
/// before it that `others` has.
fn unmatched_columns<'a>(
    columns: &'a [SectionColumn],
    others: &[SectionColumn],
) -> Vec<(Option<&'a String>, &'a SectionColumn)> {
    let mut anchor = None;
    let mut unmatched = Vec::new();
    for column in columns {
        if others.iter().any(|other| other.name == column.name) {
            anchor = Some(&column.name);
        } else {
            unmatched.push((anchor, column));
        }
    }
    unmatched
}

/// Renames each column that the table has under its old name only. Returns whether it has renamed
/// one.
pub(super) async fn rename_columns(
    db: &mut Database,
    table: &Table,
    renames: &[ColumnRename<'_>],
) -> Result<bool> {
    let dialect = db.dialect;
    let mut has_renamed = false;
    for ColumnRename { old, new } in renames {
        if table.find(&new.name).is_some() {
            continue;
        }
        let Some(index) = table.find(&old.name) else {
            continue;
        };
        dialect.check_name(&new.name)?;
        let from = dialect.quote(&table.columns[index].name);
        let to = dialect.quote(&new.name);
        let statement = format!(
            "ALTER TABLE {} RENAME COLUMN {from} TO {to}",
            dialect.quote_table(&table.name)
        );
        has_renamed |= alter(db, vec![statement]).await?;
    }
    Ok(has_renamed)
}

/// Widens each column that could hold all values of its source column, and no longer can. Returns
/// whether it has widened one.
///
/// This is only for tables that Towpath has created. `previous_type` gets a source column and its
/// target column, and returns the type that the source column had.
pub(super) async fn widen_columns(
    db: &mut Database,
    plan: &MappingPlan,
    previous_type: impl Fn(&Column, &Column) -> Option<ColumnType>,
) -> Result<bool> {
    let dialect = db.dialect;
    let shape = plan.shape();
    let mut has_widened = false;
    for (index, origin) in plan.unconverted_columns() {
        let column = &shape.columns[index];
        let is_key = shape.key.contains(&index);
        let key_length = if is_key { shape.key.len() } else { 0 };
        let now = origin.kind_to_create();
        if let Some(previous) = previous_type(origin, column)
            && let Some(declared) = wider_declaration(dialect, column, key_length, &previous, &now)
            && let Some(statements) = dialect.retype(shape.table, column, &declared, is_key)
        {
            has_widened |= alter(db, statements).await?;
        }
    }
    Ok(has_widened)
}

/// The declaration with which a column also holds the values of the type `now`.
///
/// Returns `None` if it holds them already, or if it does not look as Towpath would create it. A
/// user has then chosen its type.
fn wider_declaration(
    dialect: &dyn Dialect,
    column: &Column,
    key_length: usize,
    previous: &ColumnType,
    now: &ColumnType,
) -> Option<String> {
    let as_created = |kind: &ColumnType| dialect.declare(&column.name, kind, key_length).0.kind;
    let is_unmodified = column.has_only_type
        && (key_length > 0 || !column.is_required)
        && as_created(&column.kind) == column.kind;
    let wider = column.kind.common_supertype(&as_created(now))?;
    let with_previous = column.kind.common_supertype(&as_created(previous));
    let held_all_values = with_previous.as_ref() == Some(&column.kind);
    if wider == column.kind || !is_unmodified || !held_all_values || as_created(&wider) != wider {
        return None;
    }
    let (_, declared) = dialect.declare(&column.name, &wider, key_length);
    Some(declared)
}

/// Runs statements that alter a table, in one transaction.
///
/// Returns false if the database refuses them. The rows that need the change are then parked with
/// their cause, and the others still flow.
async fn alter(db: &mut Database, statements: Vec<String>) -> Result<bool> {
    let shown = statements.join("; ");
    db.run(db.dialect.begin()).await?;
    match db.run_all(statements).await {
        Ok(()) => {
            tracing::info!("the source's table was altered, and so is the target: {shown}");
            db.run("COMMIT").await?;
            Ok(true)
        }
        // The table is in use. The error makes the feed try again later.
        Err(error) if error.is::<LockTimeout>() => Err(error),
        Err(error) => {
            db.run("ROLLBACK").await?;
            tracing::warn!(
                "the source's table was altered, and the target refuses {shown}: {error:#}"
            );
            Ok(false)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_renamed_if_one_of_its_family_stands_in_its_place() {
        let columns = |names: &str| {
            let kind = |name: &str| {
                if name.starts_with('n') {
                    ColumnType::signed(32)
                } else {
                    ColumnType::TEXT
                }
            };
            Vec::from_iter(names.split(' ').map(|name| SectionColumn {
                name: name.into(),
                kind: kind(name),
                padded: false,
            }))
        };
        for (previous, now, expected) in [
            ("id a b", "id c b", "a>c"),
            ("id a b", "key c d e", "id>key a>c b>d"),
            ("id a b", "id b c", ""),
            ("id a", "id n", ""),
            ("id n a b", "id c b d", "a>c"),
        ] {
            let [previous, now] = [previous, now].map(columns);
            let pairs = renamed_columns(&previous, &now)
                .into_iter()
                .map(|rename| format!("{}>{}", rename.old.name, rename.new.name));
            assert_eq!(Vec::from_iter(pairs).join(" "), expected);
        }
    }
}
