//! Keeps a change of a table's columns from publishing one that is withheld, or from passing for the loss of one that is not.

use anyhow::{Result, bail, ensure};
use towpath_wire::cause;

use super::shared::PublishedTable;
use crate::{Database, error::Denied};

/// `former` names all the columns that the table had when it was last shared. Returns those that it has now.
pub(super) async fn check(
    db: &mut Database,
    shared: &PublishedTable,
    former: &[String],
) -> Result<Vec<String>> {
    let now = Vec::from_iter(
        shared
            .table
            .columns
            .iter()
            .map(|column| column.name.clone()),
    );
    if !shared.settings.columns.is_empty() {
        return Ok(now);
    }
    let is_published = |name: &String| {
        shared
            .heading
            .columns
            .iter()
            .any(|column| column.name == *name)
    };
    for ignored in now.iter().filter(|name| !is_published(name)) {
        if let Some(suspect) = successors(former, &now, ignored)
            .into_iter()
            .find(|name| is_published(name))
        {
            bail!(cause!(
                "ignored-column-renamed",
                "the column {suspect} stands where the ignored column {ignored} was, and may have its values; add it to `ignore`, \
                or list the columns to share in `columns`",
                suspect,
                ignored
            ));
        }
    }
    // MySQL's catalogue leaves out a column that the account may not read.
    let table = shared.shape().table;
    for lost in former.iter().filter(|name| !now.contains(name)) {
        let reading = db
            .rows(format!(
                "SELECT kept.{} FROM {table} kept WHERE 1 = 0",
                db.engine.quote(lost)
            ))
            .await;
        ensure!(
            !reading.is_err_and(|error| error.is::<Denied>()),
            cause!(
                "column-no-longer-readable",
                "the account may no longer read the column {column}; have a DBA run GRANT SELECT ON {table} TO {account}, or list the columns to \
            share in `columns`",
                column = lost,
                table,
                account = db.account().await?.unwrap_or_default()
            )
        );
    }
    Ok(now)
}

/// The columns that may be a former one under another name, while its name has gone to a new column.
fn successors<'a>(former: &[String], now: &'a [String], name: &String) -> Vec<&'a String> {
    let Some(place) = former.iter().position(|other| other == name) else {
        return Vec::new();
    };
    let earlier = &former[..place];
    // Its place is counted from the last column before it that is still there.
    let anchor =
        earlier.iter().rev().enumerate().find_map(|(lost, column)| {
            Some((now.iter().position(|other| other == column)? + 1, lost))
        });
    let (start, lost) = anchor.unwrap_or((0, place));
    let candidates = Vec::from_iter(now[start..].iter().take(lost + 1));
    if candidates.contains(&name) {
        return Vec::new();
    }
    candidates
        .into_iter()
        .filter(|other| !earlier.contains(other))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_in_the_place_of_a_secret_is_suspect_only_if_the_secret_has_left_it() {
        for (former, now, expected) in [
            ("id secret", "id old secret", "old"),
            ("id secret b", "id old b secret", "old"),
            ("id secret b", "id b secret", "b"),
            ("secret id", "old id secret", "old"),
            ("id a secret", "id b secret", ""),
            ("id a secret", "id secret b", ""),
            ("id secret", "new id secret newer", ""),
        ] {
            let [former, now] =
                [former, now].map(|names| Vec::from_iter(names.split(' ').map(String::from)));
            assert_eq!(
                String::from_iter(
                    successors(&former, &now, &"secret".into())
                        .into_iter()
                        .cloned()
                ),
                expected
            );
        }
    }
}
