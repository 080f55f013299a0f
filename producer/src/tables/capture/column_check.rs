//! Guards against two dangers when a table's columns change, for a share that does not list its
//! `columns`.
//!
//! - An ignored column is renamed, and a new column takes its name. Its values would be published.
//! - The account loses the right to read a column. That would look as if the column were dropped.

use anyhow::{Result, bail};
use towpath_sql::Database;
use towpath_sql::error::PermissionDenied;
use towpath_wire::cause;

use super::published_table::PublishedTable;

/// Fails on either danger. `previous` has the names of all columns that the table had when it was
/// last shared. Returns the names that it has now.
pub(super) async fn check(
    db: &mut Database,
    published: &PublishedTable,
    previous: &[String],
) -> Result<Vec<String>> {
    let columns = &published.table.columns;
    let current = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    if published.config.columns.is_empty() {
        refuse_renamed_ignored_column(published, previous, &current)?;
        for lost in previous.iter().filter(|name| !current.contains(name)) {
            refuse_if_only_unreadable(db, published, lost).await?;
        }
    }
    Ok(current)
}

fn refuse_renamed_ignored_column(
    published: &PublishedTable,
    previous: &[String],
    current: &[String],
) -> Result<()> {
    let shared_columns = &published.heading.columns;
    let is_published = |name: &String| shared_columns.iter().any(|column| column.name == *name);
    for ignored in current.iter().filter(|name| !is_published(name)) {
        let candidates = possible_new_names(previous, current, ignored);
        if let Some(suspect) = candidates.into_iter().find(|name| is_published(name)) {
            bail!(cause!(
                "ignored-column-renamed",
                "the column {suspect} stands where the ignored column {ignored} was, and \
                 may have its values; add it to `ignore`, or list the columns to share in \
                 `columns`",
                suspect,
                ignored
            ));
        }
    }
    Ok(())
}

/// MySQL's catalogue omits a column that the account may not read. So a column that seems to be
/// gone is queried, to see which error comes.
async fn refuse_if_only_unreadable(
    db: &mut Database,
    published: &PublishedTable,
    column: &str,
) -> Result<()> {
    let table = published.shape().table;
    let quoted = db.dialect.quote(column);
    let query = format!("SELECT kept.{quoted} FROM {table} kept WHERE 1 = 0");
    if db
        .rows(query)
        .await
        .is_err_and(|error| error.is::<PermissionDenied>())
    {
        let account = db.account().await?.unwrap_or_default();
        bail!(cause!(
            "column-no-longer-readable",
            "the account may no longer read the column {column}; have a DBA run GRANT \
             SELECT ON {table} TO {account}, or list the columns to share in \
             `columns`",
            column,
            table,
            account
        ));
    }
    Ok(())
}

/// Returns the current columns that may be the previous column `name`, renamed, while its old name
/// has gone to a new column.
fn possible_new_names<'a>(
    previous: &[String],
    current: &'a [String],
    name: &String,
) -> Vec<&'a String> {
    let Some(old_index) = previous.iter().position(|other| other == name) else {
        return Vec::new();
    };
    let predecessors = &previous[..old_index];
    // The column's position is counted from the nearest predecessor that still exists. Each
    // predecessor that is gone may have been dropped or renamed, which widens the range by one.
    let anchor = predecessors
        .iter()
        .rev()
        .enumerate()
        .find_map(|(gone, column)| {
            let index = current.iter().position(|other| other == column)?;
            Some((index + 1, gone))
        });
    let (start, gone) = anchor.unwrap_or((0, old_index));
    let mut candidates = Vec::from_iter(current[start..].iter().take(gone + 1));
    if candidates.contains(&name) {
        return Vec::new();
    }
    candidates.retain(|candidate| !predecessors.contains(candidate));
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the columns that may be `secret` under a new name, joined.
    fn suspects(previous: &str, current: &str) -> String {
        let names = |list: &str| Vec::from_iter(list.split(' ').map(String::from));
        possible_new_names(&names(previous), &names(current), &"secret".into())
            .into_iter()
            .cloned()
            .collect()
    }

    #[test]
    fn a_column_in_the_place_of_a_secret_is_suspect_only_if_the_secret_has_left_it() {
        assert_eq!(suspects("id secret", "id old secret"), "old");
        assert_eq!(suspects("id secret b", "id old b secret"), "old");
        assert_eq!(suspects("id secret b", "id b secret"), "b");
        assert_eq!(suspects("secret id", "old id secret"), "old");
        assert_eq!(suspects("id a secret", "id b secret"), "");
        assert_eq!(suspects("id a secret", "id secret b"), "");
        assert_eq!(suspects("id secret", "new id secret newer"), "");
    }
}
