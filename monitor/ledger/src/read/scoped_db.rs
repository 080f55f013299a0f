//! Confines every query of the ledger to one [`AccessScope`].
//!
//! A query names a table in braces: `{items}`, `{items by items_by_share}` to make it use an index,
//! or `{items as other}`. The placeholder is replaced by the rows and columns that the scope may
//! see, so no condition or join of the query can reach any others. A query that names a table
//! without braces is refused.

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use towpath_access::{AccessScope, OrganisationScope, OwnershipChange};
use towpath_wire::{Name, ShareId};

use super::visible::{self, TABLES};
use crate::db::{LedgerDb, Sql, sql};
use crate::store::LedgerStore;

/// The database as one scope may read it. This is all that a query gets.
#[derive(Clone, Copy)]
pub(super) struct ScopedDb<'a> {
    // The fields are private to this file, so that a query has no other way to the database.
    store: &'a LedgerStore,
    scope: &'a AccessScope,
}

impl<'a> ScopedDb<'a> {
    pub(super) fn new(store: &'a LedgerStore, scope: &'a AccessScope) -> Self {
        Self { store, scope }
    }

    /// Runs a query, and deserialises each row as an object with a field for each column.
    pub(super) async fn rows<T: DeserializeOwned>(&self, query: Sql) -> Result<Vec<T>> {
        let db = self.store.db().await?;
        db.rows(self.scoped(db, query)?).await
    }

    /// Runs a query whose one column is a number. NULLs are left out.
    pub(super) async fn numbers(&self, query: Sql) -> Result<Vec<i64>> {
        let db = self.store.db().await?;
        db.numbers(self.scoped(db, query)?).await
    }

    pub(super) async fn number(&self, query: Sql) -> Result<Option<i64>> {
        Ok(self.numbers(query).await?.pop())
    }

    pub(super) fn has_node(&self, node: &Name) -> bool {
        self.scope.has_node(node)
    }

    /// Returns the handovers at which the scope gained or lost a node.
    pub(super) fn handovers(&self) -> impl Iterator<Item = (&Name, OwnershipChange)> {
        self.scope
            .organisation()
            .into_iter()
            .flat_map(OrganisationScope::ownership_changes)
    }

    /// Returns whether all items of the share are in the scope.
    pub(super) fn has_whole_share(&self, share: &ShareId) -> bool {
        self.scope
            .organisation()
            .is_none_or(|own| own.nodes.contains(&share.source) || own.subscribed.contains(share))
    }

    // The next four methods return only bounds for a query. They look at all entries, in the scope
    // or not. Otherwise the time that they take would grow with the entries of other organisations.

    /// Returns the lowest id of the items recorded at `time` or later.
    pub(super) async fn first_item_from(&self, time: DateTime<Utc>) -> Result<Option<i64>> {
        let first = sql!(
            "SELECT id FROM items WHERE at >= ? ORDER BY at, id LIMIT 1",
            time
        );
        self.store.db().await?.number(first).await
    }

    /// Returns the id that is `count` items below `high`, unless it is below `low`.
    pub(super) async fn item_id_below(
        &self,
        low: i64,
        high: i64,
        count: i64,
    ) -> Result<Option<i64>> {
        let text =
            "SELECT id FROM items WHERE id >= ? AND id < ? ORDER BY id DESC LIMIT 1 OFFSET ?";
        self.store
            .db()
            .await?
            .number(sql!(text, low, high, count))
            .await
    }

    pub(super) async fn time_of_item(&self, id: i64) -> Result<DateTime<Utc>> {
        let at = self
            .store
            .db()
            .await?
            .number(sql!("SELECT at FROM items WHERE id = ?", id))
            .await?;
        Ok(at
            .and_then(DateTime::from_timestamp_millis)
            .unwrap_or_default())
    }

    /// Returns the time that is `count` letters before `high`, unless it is before `low`. All times
    /// are in milliseconds.
    pub(super) async fn letter_time_before(
        &self,
        low: i64,
        high: i64,
        count: i64,
    ) -> Result<Option<i64>> {
        let text =
            "SELECT at FROM letters WHERE at >= ? AND at < ? ORDER BY at DESC LIMIT 1 OFFSET ?";
        self.store
            .db()
            .await?
            .number(sql!(text, low, high, count))
            .await
    }

    /// Checks a query, and replaces each of its placeholders by a table.
    fn scoped(&self, db: &LedgerDb, query: Sql) -> Result<Sql> {
        check_tables_are_in_braces(query.text())?;
        query.expand(|placeholder| self.table(db, placeholder))
    }

    /// Returns the SQL for one placeholder: the whole table for the network, and a subquery for an
    /// organisation.
    fn table(&self, db: &LedgerDb, placeholder: &str) -> Result<Sql> {
        let mut words = placeholder.split(' ');
        let name = words.next();
        let Some(table) = TABLES.iter().find(|table| Some(table.name) == name) else {
            bail!("{{{placeholder}}} names no table that has a scope");
        };
        let mut alias = Sql::identifier(table.name)?;
        let mut index = None;
        while let Some(word) = words.next() {
            match (word, words.next()) {
                ("as", Some(name)) => alias = Sql::identifier(name)?,
                ("by", Some(name)) => index = Some(db.index_hint(Sql::identifier(name)?)),
                _ => bail!("{{{placeholder}}} is not of the form {{table by index as alias}}"),
            }
        }
        let Some(organisation) = self.scope.organisation() else {
            return Ok(sql!(table.name).append([sql!("AS"), alias]).append(index));
        };
        // SQLite, MySQL and MariaDB all merge such a subquery into the query around it, and use its
        // indexes.
        let visible = sql!("(SELECT")
            .append([sql!(table.columns), sql!("FROM"), sql!(table.name)])
            .append(index)
            .append([sql!("WHERE"), sql!(table.rows), sql!(") AS"), alias]);
        visible.expand(|placeholder| visible::expand_placeholder(organisation, placeholder))
    }
}

/// Fails if a known table is named outside braces, or anything but a placeholder or a subquery
/// follows FROM or JOIN.
fn check_tables_are_in_braces(text: &str) -> Result<()> {
    // The split puts placeholders and quoted texts at the odd indexes. Each is replaced by `(`,
    // which may follow FROM.
    let outside = Vec::from_iter(text.split(['{', '}', '\'']).step_by(2))
        .join(" ( ")
        .replace('(', " ( ");
    let is_separator = |c: char| !(c.is_alphanumeric() || "_.(".contains(c));
    let mut follows_from = false;
    for word in outside.split(is_separator).filter(|word| !word.is_empty()) {
        let is_known_table = TABLES
            .iter()
            .any(|table| word.eq_ignore_ascii_case(table.name));
        ensure!(
            !is_known_table && (word == "(" || !follows_from),
            "a query of the ledger names the table {word} without a scope; write {{{word}}}"
        );
        follows_from =
            word.eq_ignore_ascii_case("FROM") || word.to_ascii_uppercase().ends_with("JOIN");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_can_only_be_named_in_braces() {
        for allowed in [
            "SELECT items.* FROM {items by items_by_share} WHERE op = 'totals'",
            "SELECT * FROM (SELECT at FROM {samples}) AS some JOIN {samples as other}",
        ] {
            check_tables_are_in_braces(allowed).unwrap();
        }
        for refused in [
            "SELECT * FROM items",
            "SELECT * from\n`a_new_table`",
            "SELECT * FROM {items} JOIN main.deliveries",
            "SELECT * FROM {items}, deliveries",
            "SELECT * FROM {items} WHERE id IN (SELECT item FROM(exceptions))",
        ] {
            assert!(check_tables_are_in_braces(refused).is_err(), "{refused}");
        }
    }
}
