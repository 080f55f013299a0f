//! The foreign keys between a database's tables.

use crate::{
    dialect::{Engine, list},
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
    pub(crate) fn from_catalogue(rows: &[Row]) -> Option<Self> {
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

    /// Takes the actions from the child table's definition, as `SHOW CREATE TABLE` prints it.
    pub(crate) fn set_actions_from(&mut self, dialect: &dyn Engine, definition: &str) {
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
