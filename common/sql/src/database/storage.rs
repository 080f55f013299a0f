//! Fingerprints of how tables are stored. One changes when its table is truncated or rebuilt, which
//! fires no trigger.

use anyhow::Result;
use towpath_wire::{Cause, cause};

use super::Database;
use crate::dialect::table_query;
use crate::error::PermissionDenied;
use crate::table::TableName;
use crate::value::Row;
use crate::value::digest::fingerprint;

/// The facts about storage that are read once for all tables.
pub struct StorageFacts {
    /// The schema of the tables that are named without one.
    default_schema: Option<String>,
    /// The rows of the dialect's `storage_ids` query, or the GRANT that the account lacks to run
    /// it.
    ids: Result<Vec<Row>, String>,
}

impl StorageFacts {
    pub async fn read(db: &mut Database) -> Result<Self> {
        let Some(listing) = db.dialect.storage_ids() else {
            return Ok(Self {
                default_schema: None,
                ids: Ok(Vec::new()),
            });
        };
        let ids = match db.rows(listing.query).await {
            Err(error) if error.is::<PermissionDenied>() => {
                let account = db.account().await?.unwrap_or_default();
                Err(format!("GRANT {} TO {account}", listing.right))
            }
            rows => Ok(rows?),
        };
        Ok(Self {
            default_schema: db.default_schema().await?,
            ids,
        })
    }

    /// The storage ids of a table and its partitions.
    fn ids_of(&self, db: &Database, table: &TableName) -> Vec<Row> {
        let Some(listing) = db.dialect.storage_ids() else {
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

    /// A fingerprint of a table's storage ids, and of the result of a catalogue query about it.
    pub async fn fingerprint(
        &self,
        db: &mut Database,
        query: &str,
        table: &TableName,
    ) -> Result<String> {
        let mut rows = db.rows(table_query(query, table)).await?;
        rows.extend(self.ids_of(db, table));
        let mut facts = Vec::from_iter(rows.iter().flatten().map(ToString::to_string));
        facts.sort();
        Ok(fingerprint(&facts))
    }

    /// If a TRUNCATE of this table would not change its fingerprint: what the operator can do about
    /// that.
    pub fn truncate_advice(&self, db: &Database, table: &TableName) -> Option<Cause> {
        db.dialect.storage_ids()?;
        match &self.ids {
            Err(grant) => Some(cause!("advice-dba", "have a DBA run {grant}", grant)),
            Ok(_) => self
                .ids_of(db, table)
                .is_empty()
                .then(|| cause!("advice-innodb", "make it an InnoDB table")),
        }
    }
}
