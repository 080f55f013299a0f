//! A small table of Towpath's in a user's database. Its columns are text, the first is its key, and
//! the second is short.

use anyhow::Result;

use super::Database;
use crate::{
    dialect::{Engine, Statement, list},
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

    pub(crate) fn create(&self, dialect: &dyn Engine) -> String {
        let column = |(index, name): (usize, &&str)| {
            // Not every engine compares text of any length.
            let declared = dialect.declare(name, &Type::TEXT, usize::from(index < 2)).1;
            format!("{} {declared} NOT NULL", dialect.quote(name))
        };
        let columns = list(self.columns.iter().enumerate().map(column), ", ");
        dialect.if_absent(format!(
            "CREATE TABLE {} ({columns}, PRIMARY KEY ({}))",
            self.table,
            self.key(dialect)
        ))
    }

    /// The first column's name, quoted.
    pub(crate) fn key(&self, dialect: &dyn Engine) -> String {
        dialect.quote(self.columns[0])
    }

    /// The other columns of the row with this key.
    pub(crate) async fn get(&self, db: &mut Database, key: &str) -> Result<Option<Vec<String>>> {
        let sql = format!(
            "SELECT {} FROM {} kept WHERE {} = ?",
            self.select_list(db.engine, 1),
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
                self.select_list(db.engine, 0),
                self.table
            )
            .into(),
        )
        .await
    }

    fn select_list(&self, dialect: &dyn Engine, skipped: usize) -> String {
        list(
            self.columns[skipped..]
                .iter()
                .map(|name| dialect.select(&text_column(name), false)),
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

fn text_column(name: &str) -> Column {
    Column::new(name, Type::TEXT, "text")
}

/// A statement that has a `?` for each of these texts, and no name of a user's.
pub(crate) fn with_texts(dialect: &dyn Engine, sql: &str, texts: &[&str]) -> Statement {
    let mut statement = Statement::default();
    for (index, part) in sql.split('?').enumerate() {
        let bound = texts.get(index).map(|&value| {
            dialect.bind(&mut statement, &Value::Text(value.into()), &text_column(""))
        });
        statement.sql.extend([part, &bound.unwrap_or_default()]);
    }
    statement
}
