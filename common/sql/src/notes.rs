//! A small table of Towpath's in a user's database. Its columns are text, the first is its key, and the second is short.

use anyhow::Result;

use crate::{
    Database,
    engine::{Engine, Statement, list},
    error::Denied,
    table::{Column, TableName},
    value::{Type, Value},
};

pub(crate) struct Notes {
    pub(crate) table: &'static str,
    pub(crate) columns: &'static [&'static str],
}

impl Notes {
    pub(crate) fn name(&self) -> TableName {
        TableName::parse(self.table)
    }

    pub(crate) fn create(&self, engine: &dyn Engine) -> String {
        let column = |(place, name): (usize, &&str)| {
            // Not every engine compares text of any length.
            let declared = engine.declare(name, &Type::TEXT, usize::from(place < 2)).1;
            format!("{} {declared} NOT NULL", engine.quote(name))
        };
        let columns = list(self.columns.iter().enumerate().map(column), ", ");
        engine.if_absent(format!(
            "CREATE TABLE {} ({columns}, PRIMARY KEY ({}))",
            self.table,
            self.key(engine)
        ))
    }

    /// The first column's name, quoted.
    pub(crate) fn key(&self, engine: &dyn Engine) -> String {
        engine.quote(self.columns[0])
    }

    /// The other columns of the row with this key.
    pub(crate) async fn get(&self, db: &mut Database, key: &str) -> Result<Option<Vec<String>>> {
        let sql = format!(
            "SELECT {} FROM {} kept WHERE {} = ?",
            self.selected(db.engine, 1),
            self.table,
            self.key(db.engine)
        );
        Ok(self
            .query(db, with_texts(db.engine, &sql, &[key]))
            .await?
            .pop())
    }

    /// Whether it has a row with this key, as far as the account may see.
    pub(crate) async fn has(&self, db: &mut Database, key: &str) -> Result<bool> {
        match self.get(db, key).await {
            Err(error) if error.is::<Denied>() => Ok(false),
            row => Ok(row?.is_some()),
        }
    }

    pub(crate) async fn all(&self, db: &mut Database) -> Result<Vec<Vec<String>>> {
        self.query(
            db,
            format!(
                "SELECT {} FROM {} kept",
                self.selected(db.engine, 0),
                self.table
            )
            .into(),
        )
        .await
    }

    fn selected(&self, engine: &dyn Engine, skipped: usize) -> String {
        list(
            self.columns[skipped..]
                .iter()
                .map(|name| engine.select(&text(name), false)),
            ", ",
        )
    }

    async fn query(&self, db: &mut Database, statement: Statement) -> Result<Vec<Vec<String>>> {
        Ok(db
            .rows(statement)
            .await?
            .iter()
            .map(|row| row.iter().map(Value::to_string).collect())
            .collect())
    }
}

fn text(name: &str) -> Column {
    Column::new(name, Type::TEXT, "text")
}

/// A statement that has a `?` for each of these texts, and no name of a user's.
pub(crate) fn with_texts(engine: &dyn Engine, sql: &str, texts: &[&str]) -> Statement {
    let mut statement = Statement::default();
    for (place, part) in sql.split('?').enumerate() {
        let bound = texts
            .get(place)
            .map(|&value| engine.bind(&mut statement, &Value::Text(value.into()), &text("")));
        statement.sql.extend([part, &bound.unwrap_or_default()]);
    }
    statement
}
