//! A foreign key, as a database's catalogue describes it.

use crate::dialect::{Dialect, join_sql};
use crate::table::TableName;
use crate::value::{Row, Value};

/// A constraint by which the rows of `child` refer to those of `parent`.
#[derive(Debug, Clone, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    pub child: ForeignKeyEnd,
    pub parent: ForeignKeyEnd,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// One table of a foreign key, and its columns in that key.
#[derive(Debug, Clone, PartialEq)]
pub struct ForeignKeyEnd {
    pub table: TableName,
    /// The partitioned table of which `table` is a partition, or else `table` itself.
    pub root: TableName,
    pub columns: Vec<String>,
}

/// What happens to the children when their parent is deleted, or its key changes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReferentialAction {
    /// RESTRICT or NO ACTION.
    Restrict,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Clear,
}

impl ReferentialAction {
    /// Reads the words that follow ON DELETE or ON UPDATE.
    fn parse(words: &str) -> Self {
        if words.starts_with("CASCADE") {
            Self::Cascade
        } else if words.starts_with("SET") {
            Self::Clear
        } else {
            Self::Restrict
        }
    }
}

impl ForeignKey {
    /// The condition that the row with the alias `child` refers to the row with the alias `parent`.
    pub fn join_condition(&self, dialect: &dyn Dialect, child: &str, parent: &str) -> String {
        let pairs = self.child.columns.iter().zip(&self.parent.columns);
        let equal = |(child_column, parent_column): (&String, &String)| {
            format!(
                "{child}.{} = {parent}.{}",
                dialect.quote(child_column),
                dialect.quote(parent_column)
            )
        };
        join_sql(pairs.map(equal), " AND ")
    }

    /// Reads one key from its rows of the dialect's `foreign_keys` query. `None` if those are too
    /// short.
    pub(crate) fn from_catalogue(rows: &[Row]) -> Option<Self> {
        let first: &[Value; 13] = rows[0].first_chunk()?;
        // A name takes two values: the schema, and then the table.
        let name_at = |index: usize| TableName {
            schema: (first[index] != Value::Null).then(|| first[index].to_string()),
            name: first[index + 1].to_string(),
        };
        let columns_at = |index: usize| rows.iter().map(|row| row[index].to_string()).collect();
        Some(Self {
            name: first[0].to_string(),
            child: ForeignKeyEnd {
                table: name_at(1),
                root: name_at(3),
                columns: columns_at(11),
            },
            parent: ForeignKeyEnd {
                table: name_at(5),
                root: name_at(7),
                columns: columns_at(12),
            },
            on_delete: ReferentialAction::parse(&first[9].to_string()),
            on_update: ReferentialAction::parse(&first[10].to_string()),
        })
    }

    /// Takes the actions from the child table's definition, as `SHOW CREATE TABLE` prints it.
    pub(crate) fn set_actions_from(&mut self, dialect: &dyn Dialect, definition: &str) {
        let start = format!("CONSTRAINT {} FOREIGN KEY", dialect.quote(&self.name));
        let line = definition
            .lines()
            .find(|line| line.trim_start().starts_with(&start))
            .unwrap_or_default();
        let action_after = |event| {
            let words = line.rsplit_once(event).map_or("", |(_, words)| words);
            ReferentialAction::parse(words)
        };
        self.on_delete = action_after(" ON DELETE ");
        self.on_update = action_after(" ON UPDATE ");
    }
}
