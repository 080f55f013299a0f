//! The trait that every dialect implements, and the types that its methods return.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::Cause;

use super::catalogue::{CatalogueQueries, SessionQueries, StorageIds};
use super::shape::TableShape;
use super::statement::{Statement, join_sql};
use crate::table::{Column, TableName};
use crate::value::{ColumnType, Row, Value};

/// How long a server lets a statement wait for a lock.
///
/// The server must end that wait itself. It would not notice that the client has given up, and such
/// connections would pile up.
pub(crate) const LOCK_TIMEOUT_SECONDS: u64 = 30;

/// A dialect: the SQL and the types of one kind of database. No method touches a database.
///
/// A *query about a table* takes two parameters: the table's schema, which may be NULL, and its
/// name.
pub trait Dialect: Sync {
    /// Which database this dialect is for.
    fn kind(&self) -> DatabaseKind;

    /// The name by which [`super::by_name`] finds this dialect. It travels in messages.
    fn name(&self) -> &'static str {
        match self.kind() {
            DatabaseKind::Postgres => "postgres",
            DatabaseKind::MariaDb => "mariadb",
            DatabaseKind::MySql => "mysql",
            DatabaseKind::Sqlite => "sqlite",
            DatabaseKind::Oracle => "oracle",
            DatabaseKind::SqlServer => "sqlserver",
        }
    }

    /// What users must know before they rely on this dialect.
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// Refuses the name of a table or column if the database would silently shorten it.
    fn check_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// The statements that every session begins with.
    fn setup(&self) -> Vec<String> {
        Vec::new()
    }

    /// A query to append to a statement to learn how many rows that has matched, if the driver does
    /// not report it.
    fn count_query(&self) -> Option<&'static str> {
        None
    }

    /// The queries that describe tables.
    fn catalogue(&self) -> CatalogueQueries;

    /// A query for the schema in which this connection creates tables.
    fn default_schema_query(&self) -> &'static str;

    /// A query about a table, whose result changes when its rows may have changed without a trigger
    /// firing.
    fn storage_query(&self) -> &'static str;

    /// A query about a table, whose result changes when it is created anew or its partitions
    /// change, and seldom otherwise.
    fn files_query(&self) -> &'static str {
        self.storage_query()
    }

    /// The list that shows a TRUNCATE, if [`Self::storage_query`] does not.
    fn storage_ids(&self) -> Option<StorageIds> {
        None
    }

    /// A statement that takes a trail as its parameter. Towpath's triggers then log this
    /// transaction's writes with that trail.
    fn set_trail(&self) -> &'static str;

    /// The statement that must follow [`Self::set_trail`] before the transaction ends.
    fn clear_trail(&self) -> &'static str;

    /// The queries about sessions, if the server lists those.
    fn session_queries(&self) -> Option<SessionQueries> {
        None
    }

    /// How to switch foreign keys off, if that is possible.
    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        None
    }

    /// A query for the account's grants, one in each row. It exists only where seeing a table's
    /// triggers takes a right of its own.
    fn trigger_grants_query(&self) -> Option<&'static str> {
        None
    }

    /// A query for the names of the tables in the default schema. If possible, it includes those on
    /// which the account has no right.
    fn own_tables_query(&self) -> Option<&'static str> {
        None
    }

    /// A query that returns a row if letter case does not count in the names of tables.
    fn case_folding_query(&self) -> Option<&'static str> {
        None
    }

    /// The right to use this quoted schema, if that is a right of its own.
    fn schema_right(&self, _schema: &str) -> Option<RequiredRight> {
        None
    }

    /// Whether a table with these columns should get no further column of text that is stored
    /// inside the row.
    fn is_row_full(&self, _columns: &[Column]) -> bool {
        false
    }

    /// Whether the database has `SET CONSTRAINTS`.
    fn defers_constraints(&self) -> bool {
        false
    }

    /// Whether a trigger can be dropped and created again from its text, without another session
    /// noticing.
    fn can_recreate_triggers(&self) -> bool {
        false
    }

    /// The statement that stops the session's clock at this time or, for `None`, lets it run again.
    fn set_clock(&self, _time: Option<DateTime<Utc>>) -> Option<String> {
        None
    }

    /// The statements that give a column of this quoted table the type `declared`. `None` if a
    /// person must do that.
    fn retype(
        &self,
        _table: &str,
        _column: &Column,
        _declared: &str,
        _is_key: bool,
    ) -> Option<Vec<String>> {
        None
    }

    /// A query for the account, as a GRANT names it. `None` if the database has no accounts.
    fn account_query(&self) -> Option<&'static str>;

    /// A statement that needs the same rights as this `CREATE TABLE`, and leaves nothing after a
    /// rollback. `None` if there is no such statement.
    fn dry_run_create(&self, create: String) -> Option<String> {
        Some(create)
    }

    /// What follows GRANT to let an account create tables in this quoted schema.
    fn right_to_create(&self, _schema: &str) -> String {
        "CREATE TABLE".into()
    }

    /// The statements that shorten the wait for a table's lock to a moment. [`Self::setup`] undoes
    /// them.
    fn short_lock_timeout(&self) -> &'static [&'static str] {
        &[]
    }

    /// Interprets a row of [`CatalogueQueries::columns`]. `details` are its values after the first
    /// three.
    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column;

    /// How to create a column for values of this type. Returns the column as it would then be
    /// described, and its declaration in SQL.
    ///
    /// `key_length` is the number of columns in the table's key if this is one of them, and
    /// otherwise 0.
    fn declare(&self, name: &str, kind: &ColumnType, key_length: usize) -> (Column, String);

    /// Quotes the name of a table, column or schema.
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Quotes a table's name, with its schema if it has one.
    fn quote_table(&self, table: &TableName) -> String {
        let parts = table.schema.iter().chain([&table.name]);
        join_sql(parts.map(|name| self.quote(name)), ".")
    }

    /// The expression that reads a column without loss or, if `raw`, reads its stored bytes.
    fn select(&self, column: &Column, raw: bool) -> String;

    /// Wraps an expression of [`Self::select`], so that a value of over `max` bytes comes
    /// shortened, but still over that limit.
    fn truncate(&self, _column: &Column, selected: String, max: usize) -> String {
        format!("substr({selected}, 1, {})", max + 1)
    }

    /// Limits a query to its first `rows` rows.
    fn limit_rows(&self, rows: usize, query: String) -> String {
        format!("{query} LIMIT {rows}")
    }

    /// Changes a `CREATE TABLE` or `CREATE INDEX` so that it does nothing if its name is taken.
    fn if_absent(&self, create: String) -> String {
        let end = create.match_indices(' ').nth(1).map_or(0, |(at, _)| at);
        format!("{} IF NOT EXISTS{}", &create[..end], &create[end..])
    }

    /// Undoes the peculiarities of a value that [`Self::select`] has read, before it gets its type.
    fn decode(&self, value: Value, _column: &Column) -> Value {
        value
    }

    /// Whether the database stores each value as it was written, and finds it only by that
    /// spelling.
    fn keeps_spelling(&self) -> bool {
        false
    }

    /// Whether the column keeps only the meaning of a JSON value, and not its spelling.
    fn rewrites_json(&self, _column: &Column) -> bool {
        false
    }

    /// Adds a value for this column to a statement's parameters, and returns the SQL that stands
    /// for it.
    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String;

    /// The condition that compares a stored column with the expression `value` by this operator.
    fn compare(&self, column: &Column, operator: &str, value: &str) -> String {
        format!("{} {operator} {value}", self.stored_column(column))
    }

    /// The condition that a stored row comes after this one in the order of the key.
    fn after_key(&self, statement: &mut Statement, shape: TableShape, row: &Row) -> String {
        let names = join_sql(
            shape.key_columns().map(|column| self.stored_column(column)),
            ", ",
        );
        let bind = |&index: &usize| self.bind(statement, &row[index], &shape.columns[index]);
        let values = join_sql(shape.key.iter().map(bind), ", ");
        format!("({names}) > ({values})")
    }

    /// The expression for a column of the stored table, whose alias is `kept`.
    fn stored_column(&self, column: &Column) -> String {
        format!("kept.{}", self.quote(&column.name))
    }

    /// The condition that a stored column is not NULL.
    fn is_not_null(&self, column: &Column) -> String {
        format!("{} IS NOT NULL", self.stored_column(column))
    }

    /// How a `CREATE INDEX` names this column.
    fn index_part(&self, column: &Column) -> String {
        self.quote(&column.name)
    }

    /// What the database makes of a value that fits its column's type.
    fn as_stored(&self, value: Value) -> Value {
        value
    }

    /// Why the database cannot store this value exactly, although it fits the column's type.
    fn refusal_reason(&self, value: &Value, column: &Column) -> Option<Cause>;

    /// For a value that does not fit the column's [`ColumnType`]: what would be read back, if the
    /// column accepts it nevertheless.
    fn accepts_outside_type(&self, _value: &Value, _column: &Column) -> Option<Value> {
        None
    }

    /// The statement that must run before a table can be created in this schema, if any.
    fn create_schema(&self, _schema: &str) -> Option<String> {
        None
    }

    /// The statement that begins a transaction which writes.
    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    /// The statements with which a part of a transaction can be undone.
    fn savepoint(&self) -> SavepointStatements {
        SavepointStatements {
            set: &["SAVEPOINT part"],
            release: &["RELEASE SAVEPOINT part"],
            rollback: &["ROLLBACK TO SAVEPOINT part", "RELEASE SAVEPOINT part"],
        }
    }

    /// The statements that begin a transaction which sees these quoted tables, and all others, as
    /// of one moment.
    fn snapshot(&self, tables: &[&str]) -> Vec<String>;

    /// Queries for the stored rows that have the keys of `rows`. A collation may make them return
    /// other rows too.
    fn lookup(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement>;

    /// Statements that insert these rows, and fail on any conflict.
    fn insert(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement>;

    /// Statements that give these values to the stored rows with the same keys. They never insert.
    fn update(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement>;

    /// Statements that delete the stored rows with the keys of `rows`.
    fn delete(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement>;
}

/// The databases that have a dialect.
#[derive(Clone, Copy, PartialEq)]
pub enum DatabaseKind {
    Postgres,
    MariaDb,
    MySql,
    Sqlite,
    Oracle,
    SqlServer,
}

/// The statements that work with one savepoint. They are never nested.
pub struct SavepointStatements {
    pub set: &'static [&'static str],
    /// Keeps what was done after the savepoint.
    pub release: &'static [&'static str],
    /// Undoes what was done after the savepoint.
    pub rollback: &'static [&'static str],
}

/// The statements that switch foreign keys off and on. In between, they are not checked and do not
/// cascade.
#[derive(Clone, Copy, PartialEq)]
pub struct ForeignKeySwitch {
    pub off: &'static str,
    pub on: &'static str,
    /// The statements work only outside a transaction.
    pub spans_transaction: bool,
    /// Ordinary triggers do not fire in between either.
    pub stops_triggers: bool,
    /// The right that the switch needs, if it needs one of its own.
    pub right: Option<SwitchRight>,
}

/// The right to use a [`ForeignKeySwitch`], and how to test for it.
#[derive(Clone, Copy, PartialEq)]
pub struct SwitchRight {
    /// What follows GRANT.
    pub name: &'static str,
    /// A statement that tries to use the right, and does not fail without it. It must be rolled
    /// back.
    pub attempt: &'static str,
    /// A query that returns a row if `attempt` has succeeded.
    pub succeeded: &'static str,
}

/// A right that the account needs, and how to test for it.
pub struct RequiredRight {
    /// What follows GRANT.
    pub right: String,
    /// Statements that fail without the right. They run in a transaction that is rolled back.
    pub test_statements: Vec<String>,
}

/// [`Dialect::after_key`] for a database that cannot compare row values, or not with an index.
///
/// For the key `(a, b)`, the condition is `a > ? OR a = ? AND b > ?`.
pub(super) fn after_key_by_columns(
    dialect: &dyn Dialect,
    statement: &mut Statement,
    shape: TableShape,
    row: &Row,
) -> String {
    let mut compare = |index: usize, operator| {
        let column = &shape.columns[index];
        let value = dialect.bind(statement, &row[index], column);
        dialect.compare(column, operator, &value)
    };
    let mut alternatives = Vec::new();
    for (position, &greater) in shape.key.iter().enumerate() {
        let equal = &shape.key[..position];
        let mut conditions = Vec::from_iter(equal.iter().map(|&index| compare(index, "=")));
        conditions.push(compare(greater, ">"));
        alternatives.push(conditions.join(" AND "));
    }
    format!("({})", alternatives.join(" OR "))
}
