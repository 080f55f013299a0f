//! The foreign keys between a database's tables.

use anyhow::{Context, Result};
use towpath_wire::cause;

use crate::{
    Database,
    engine::{Engine, Parameter, Statement, list},
    table::TableName,
    value::{Row, Value},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ForeignKey {
    pub(crate) name: String,
    pub(crate) child: ForeignKeyEnd,
    pub(crate) parent: ForeignKeyEnd,
    pub(crate) on_delete: ReferentialAction,
    pub(crate) on_update: ReferentialAction,
}

/// The columns of one table that a foreign key ties to those of another.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ForeignKeyEnd {
    pub(crate) table: TableName,
    /// The table itself, or the one of which it is a partition.
    pub(crate) root: TableName,
    pub(crate) columns: Vec<String>,
}

/// What becomes of the children when their parent goes or changes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ReferentialAction {
    Restrict,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Clear,
}

impl ReferentialAction {
    /// From the words that follow ON DELETE or ON UPDATE.
    fn parse(words: &str) -> Self {
        match words {
            _ if words.starts_with("CASCADE") => Self::Cascade,
            _ if words.starts_with("SET") => Self::Clear,
            _ => Self::Restrict,
        }
    }
}

impl ForeignKey {
    /// The condition that the row called `child` refers to the one called `parent`.
    pub(crate) fn join_condition(&self, engine: &dyn Engine, child: &str, parent: &str) -> String {
        let pairs = self.child.columns.iter().zip(&self.parent.columns);
        let equal = |(ours, theirs): (&String, &String)| {
            format!(
                "{child}.{} = {parent}.{}",
                engine.quote(ours),
                engine.quote(theirs)
            )
        };
        list(pairs.map(equal), " AND ")
    }

    /// From its rows of [`crate::engine::Catalogue::foreign_keys`].
    fn from_catalogue(rows: &[Row]) -> Option<Self> {
        let first: &[Value; 13] = rows[0].first_chunk()?;
        let name = |at: usize| TableName {
            schema: (first[at] != Value::Null).then(|| first[at].to_string()),
            name: first[at + 1].to_string(),
        };
        let end = |at: usize, column: usize| {
            let columns = rows.iter().map(|row| row[column].to_string()).collect();
            ForeignKeyEnd {
                table: name(at),
                root: name(at + 2),
                columns,
            }
        };
        Some(Self {
            name: first[0].to_string(),
            child: end(1, 11),
            parent: end(5, 12),
            on_delete: ReferentialAction::parse(&first[9].to_string()),
            on_update: ReferentialAction::parse(&first[10].to_string()),
        })
    }
}

impl Database {
    /// At least the foreign keys of all tables in the schemas of these tables, and in those of their ancestors.
    pub(crate) async fn foreign_keys(
        &mut self,
        tables: Vec<&TableName>,
    ) -> Result<Vec<ForeignKey>> {
        let mut pending = Vec::from_iter(tables.iter().map(|table| table.schema.clone()));
        let mut read = Vec::new();
        let mut all = Vec::new();
        while let Some(schema) = pending.pop() {
            if read.contains(&schema) {
                continue;
            }
            let parameter = || Parameter::One(schema.clone().map_or(Value::Null, Value::Text));
            let sql = self.engine.catalogue().foreign_keys.to_owned();
            let rows = self
                .rows(Statement {
                    sql,
                    parameters: vec![parameter(), parameter()],
                })
                .await?;
            for rows in rows.chunk_by(|a, b| a[..3] == b[..3]) {
                let mut key = ForeignKey::from_catalogue(rows).with_context(|| {
                    cause!("unexpected-catalogue", "the catalogue is not as expected")
                })?;
                if rows[0][9] == Value::Null {
                    self.read_actions(&mut key).await?;
                }
                if !all.contains(&key) {
                    pending.push(key.parent.root.schema.clone());
                    all.push(key);
                }
            }
            read.push(schema);
        }
        Ok(all)
    }

    /// MariaDB's catalogue hides the actions from an account that has rights only on single tables.
    async fn read_actions(&mut self, key: &mut ForeignKey) -> Result<()> {
        let show = format!(
            "SHOW CREATE TABLE {}",
            self.engine.quote_table(&key.child.table)
        );
        let definition = self
            .rows(show)
            .await?
            .concat()
            .pop()
            .map(|text| text.to_string())
            .unwrap_or_default();
        let start = format!("CONSTRAINT {} FOREIGN KEY", self.engine.quote(&key.name));
        let line = definition
            .lines()
            .find(|line| line.trim_start().starts_with(&start))
            .unwrap_or_default();
        let action = |event| {
            ReferentialAction::parse(line.rsplit_once(event).map_or("", |(_, words)| words))
        };
        key.on_delete = action(" ON DELETE ");
        key.on_update = action(" ON UPDATE ");
        Ok(())
    }
}
