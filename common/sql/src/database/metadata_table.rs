//! A small table that Towpath keeps in a user's database, such as the table of checkpoints.

use anyhow::Result;

use super::Database;
use crate::dialect::{Dialect, Statement, join_sql};
use crate::error::PermissionDenied;
use crate::table::{Column, TableName};
use crate::value::{ColumnType, Row, Value};

/// The definition of such a table. All its columns are text.
pub struct MetadataTable {
    pub table: &'static str,
    /// The first column is the key. The values of the second must be short, so that they can be
    /// compared.
    pub columns: &'static [&'static str],
}

impl MetadataTable {
    pub fn name(&self) -> TableName {
        TableName::parse(self.table)
    }

    /// The statement that creates the table, unless it exists.
    pub fn create(&self, dialect: &dyn Dialect) -> String {
        let column = |(index, name): (usize, &&str)| {
            // Not every database can compare text of unlimited length, so the first two columns are
            // declared like keys.
            let key_length = usize::from(index < 2);
            let (_, declared) = dialect.declare(name, &ColumnType::TEXT, key_length);
            format!("{} {declared} NOT NULL", dialect.quote(name))
        };
        let columns = join_sql(self.columns.iter().enumerate().map(column), ", ");
        dialect.if_absent(format!(
            "CREATE TABLE {} ({columns}, PRIMARY KEY ({}))",
            self.table,
            self.key(dialect)
        ))
    }

    /// Creates the table, unless it exists or another connection creates it meanwhile. This is for
    /// use outside a transaction.
    pub async fn create_if_missing(&self, db: &mut Database) -> Result<()> {
        if db.describe(&self.name()).await?.is_some() {
            return Ok(());
        }
        let create = self.create(db.dialect);
        self.run_create(db, create).await
    }

    /// Runs the statement that creates the table. An error does not count if the table exists then.
    ///
    /// In PostgreSQL, the later of two concurrent `CREATE TABLE IF NOT EXISTS` fails with a
    /// duplicate key in the catalogue, as soon as the earlier has committed.
    async fn run_create(&self, db: &mut Database, create: String) -> Result<()> {
        let Err(error) = db.run(create).await else {
            return Ok(());
        };
        match db.describe(&self.name()).await {
            Ok(Some(_)) => Ok(()),
            _ => Err(error),
        }
    }

    /// The quoted name of the key column.
    pub fn key(&self, dialect: &dyn Dialect) -> String {
        dialect.quote(self.columns[0])
    }

    /// The row with this key, without the key itself.
    pub async fn get(&self, db: &mut Database, key: &str) -> Result<Option<Vec<String>>> {
        let sql = format!(
            "SELECT {} FROM {} kept WHERE {} = ?",
            self.select_list(db.dialect, 1),
            self.table,
            self.key(db.dialect)
        );
        let query = with_texts(db.dialect, &sql, &[key]);
        Ok(self.query(db, query).await?.pop())
    }

    /// Whether there is a row with this key. That is false if the account may not read the table.
    pub async fn has(&self, db: &mut Database, key: &str) -> Result<bool> {
        match self.get(db, key).await {
            Err(error) if error.is::<PermissionDenied>() => Ok(false),
            row => Ok(row?.is_some()),
        }
    }

    /// All rows, with their keys.
    pub async fn all(&self, db: &mut Database) -> Result<Vec<Vec<String>>> {
        let selected = self.select_list(db.dialect, 0);
        let sql = format!("SELECT {selected} FROM {} kept", self.table);
        self.query(db, sql.into()).await
    }

    /// What follows SELECT to read all columns but the first `skipped`.
    fn select_list(&self, dialect: &dyn Dialect, skipped: usize) -> String {
        let select = |name: &&str| dialect.select(&text_column(name), false);
        join_sql(self.columns[skipped..].iter().map(select), ", ")
    }

    async fn query(&self, db: &mut Database, statement: Statement) -> Result<Vec<Vec<String>>> {
        let rows = db.rows(statement).await?;
        let as_texts = |row: &Row| row.iter().map(Value::to_string).collect();
        Ok(rows.iter().map(as_texts).collect())
    }
}

fn text_column(name: &str) -> Column {
    Column::new(name, ColumnType::TEXT, "text")
}

/// Binds one of these texts to each `?` of a statement, in any dialect.
///
/// The SQL must hold no name that a user has chosen, since such a name could contain a `?`.
pub fn with_texts(dialect: &dyn Dialect, sql: &str, texts: &[&str]) -> Statement {
    let mut statement = Statement::default();
    for (index, part) in sql.split('?').enumerate() {
        statement.sql.push_str(part);
        if let Some(&text) = texts.get(index) {
            let value = Value::Text(text.into());
            let placeholder = dialect.bind(&mut statement, &value, &text_column(""));
            statement.sql.push_str(&placeholder);
        }
    }
    statement
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::OpenMode;

    const TABLE: MetadataTable = MetadataTable {
        table: "towpath_test",
        columns: &["name", "mark"],
    };

    #[tokio::test]
    async fn a_creation_that_fails_is_an_error_only_if_the_table_is_still_missing() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}", folder.path().join("test.db").display());
        let mut db = Database::open(&url, OpenMode::Write).await.unwrap();
        let invalid = "CREATE TABLE towpath_test ()";
        assert!(TABLE.run_create(&mut db, invalid.into()).await.is_err());

        // SQLite has no such race, so the loser is a statement without IF NOT EXISTS.
        TABLE.create_if_missing(&mut db).await.unwrap();
        let too_late = "CREATE TABLE towpath_test (name TEXT)";
        assert!(db.run(too_late).await.is_err());
        TABLE.run_create(&mut db, too_late.into()).await.unwrap();
    }
}
