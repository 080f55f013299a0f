//! What the catalogue shows of how tables are stored. It changes when one is emptied or rebuilt,
//! which fires no trigger.

use anyhow::Result;
use towpath_wire::{Cause, cause};

use super::Database;
use crate::{
    dialect::about,
    error::Denied,
    table::TableName,
    value::{Row, digest::fingerprint},
};

/// What is read once for all tables.
pub(crate) struct Storage {
    /// The schema of the tables that are named without one.
    default_schema: Option<String>,
    /// The answer to [`crate::engine::triggers::StorageIds::query`], or the GRANT that it needs.
    ids: Result<Vec<Row>, String>,
}

impl Storage {
    pub(crate) async fn read(db: &mut Database) -> Result<Self> {
        let Some(listing) = db.engine.storage_ids() else {
            return Ok(Self {
                default_schema: None,
                ids: Ok(Vec::new()),
            });
        };
        let ids = match db.rows(listing.query).await {
            Err(error) if error.is::<Denied>() => Err(format!(
                "GRANT {} TO {}",
                listing.right,
                db.account().await?.unwrap_or_default()
            )),
            rows => Ok(rows?),
        };
        Ok(Self {
            default_schema: db.home().await?,
            ids,
        })
    }

    fn ids_of(&self, db: &Database, table: &TableName) -> Vec<Row> {
        let Some(listing) = db.engine.storage_ids() else {
            return Vec::new();
        };
        let table = TableName {
            schema: table.schema.clone().or(self.default_schema.clone()),
            ..table.clone()
        };
        self.ids
            .iter()
            .flatten()
            .filter(|row| (listing.is_of)(&row[0].to_string(), &table))
            .cloned()
            .collect()
    }

    /// Of a table's ids, and of the answer to a query about it.
    pub(crate) async fn fingerprint(
        &self,
        db: &mut Database,
        query: &str,
        table: &TableName,
    ) -> Result<String> {
        let facts = [db.rows(about(query, table)).await?, self.ids_of(db, table)].concat();
        let mut facts = Vec::from_iter(facts.iter().flatten().map(ToString::to_string));
        facts.sort();
        Ok(fingerprint(&facts))
    }

    /// What to do so that a TRUNCATE of the table shows, if it does not.
    pub(crate) fn remedy(&self, db: &Database, table: &TableName) -> Option<Cause> {
        db.engine.storage_ids()?;
        match &self.ids {
            Err(grant) => Some(cause!("advice-dba", "have a DBA run {grant}", grant)),
            Ok(_) => self
                .ids_of(db, table)
                .is_empty()
                .then(|| cause!("advice-innodb", "make it an InnoDB table")),
        }
    }
}
