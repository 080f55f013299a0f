//! Has a target table follow its source when that renames or widens a column.

use anyhow::Result;

use crate::{
    Database,
    engine::Engine,
    plan::MappingPlan,
    section::Named,
    table::{Column, Table},
    value::Type,
};

/// Each column that has taken the place of another, as its former self and its present one.
///
/// No catalogue tells a rename from a drop and an add. It counts as one if the column is where the other was, and of the
/// same family. The comparison that follows gives it the source's values either way.
pub(super) fn renamed_columns<'a>(
    previous: &'a [Named],
    now: &'a [Named],
) -> Vec<(&'a Named, &'a Named)> {
    let mut gained = unmatched_columns(now, previous);
    let mut pairs = Vec::new();
    for (neighbour, lost) in unmatched_columns(previous, now) {
        let is_successor = |(other, new): &(_, &Named)| {
            *other == neighbour && new.kind.family() == lost.kind.family()
        };
        pairs.extend(
            gained
                .iter()
                .position(is_successor)
                .map(|index| (lost, gained.remove(index).1)),
        );
    }
    pairs
}

/// The columns that `others` lacks, each with the last before it that `others` has.
fn unmatched_columns<'a>(
    columns: &'a [Named],
    others: &[Named],
) -> Vec<(Option<&'a String>, &'a Named)> {
    let mut neighbour = None;
    let mut all = Vec::new();
    for column in columns {
        match others.iter().any(|other| other.name == column.name) {
            true => neighbour = Some(&column.name),
            false => all.push((neighbour, column)),
        }
    }
    all
}

/// Returns whether it has renamed one.
pub(super) async fn rename_columns(
    db: &mut Database,
    table: &Table,
    renamed: &[(&Named, &Named)],
) -> Result<bool> {
    let dialect = db.engine;
    let mut has_renamed = false;
    for (previous, now) in renamed
        .iter()
        .filter(|(_, now)| table.find(&now.name).is_none())
    {
        let Some(index) = table.find(&previous.name) else {
            continue;
        };
        dialect.check_name(&now.name)?;
        let [from, to] = [&table.columns[index].name, &now.name].map(|name| dialect.quote(name));
        let statement = format!(
            "ALTER TABLE {} RENAME COLUMN {from} TO {to}",
            dialect.quote_table(&table.name)
        );
        has_renamed |= alter(db, vec![statement]).await?;
    }
    Ok(has_renamed)
}

/// Widens the columns of a table that Towpath has made, where they held all that their origins did, and no longer do.
/// `former` gives the type that a column of the source had. Returns whether it has widened one.
pub(super) async fn widen_columns(
    db: &mut Database,
    plan: &MappingPlan,
    previous: impl Fn(&Column, &Column) -> Option<Type>,
) -> Result<bool> {
    let dialect = db.engine;
    let shape = plan.shape();
    let mut has_widened = false;
    for (index, origin) in plan.unconverted_columns() {
        let column = &shape.columns[index];
        let keys = if shape.key.contains(&index) {
            shape.key.len()
        } else {
            0
        };
        let wider = previous(origin, column).and_then(|previous| {
            wider_declaration(dialect, column, keys, &previous, &origin.kind_to_create())
        });
        if let Some(statements) =
            wider.and_then(|declared| dialect.retype(shape.table, column, &declared, keys > 0))
        {
            has_widened |= alter(db, statements).await?;
        }
    }
    Ok(has_widened)
}

/// How to declare a column that is to hold values of `now` too, unless it does, or a user has shaped it.
fn wider_declaration(
    dialect: &dyn Engine,
    column: &Column,
    keys: usize,
    previous: &Type,
    now: &Type,
) -> Option<String> {
    let made = |kind: &Type| dialect.declare(&column.name, kind, keys).0.kind;
    let is_as_made = column.has_only_type
        && (keys > 0 || !column.is_required)
        && made(&column.kind) == column.kind;
    let joined = column
        .kind
        .common_supertype(&made(now))
        .filter(|joined| *joined != column.kind)?;
    let has_held_all = column
        .kind
        .common_supertype(&made(previous))
        .is_some_and(|joined| joined == column.kind);
    (is_as_made && has_held_all && made(&joined) == joined)
        .then(|| dialect.declare(&column.name, &joined, keys).1)
}

/// Returns false if the database refuses. Then the rows that need the change are parked with their cause, and the others flow.
async fn alter(db: &mut Database, statements: Vec<String>) -> Result<bool> {
    let shown = statements.join("; ");
    db.run(db.engine.begin()).await?;
    match db.run_all(statements).await {
        Ok(()) => {
            tracing::info!("the source's table was altered, and so is the target: {shown}");
            db.run("COMMIT").await.map(|_| true)
        }
        // A table that is in use is tried again.
        Err(error) if error.is::<crate::error::LockTimeout>() => Err(error),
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
                    Type::signed(32)
                } else {
                    Type::TEXT
                }
            };
            Vec::from_iter(names.split(' ').map(|name| Named {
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
                .map(|(previous, now)| format!("{}>{}", previous.name, now.name));
            assert_eq!(Vec::from_iter(pairs).join(" "), expected);
        }
    }
}
