//! The trait that every dialect implements, and the types that its methods return.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::Cause;

use super::{
    catalogue::{CatalogueQueries, SessionQueries, StorageIds},
    shape::Shape,
    statement::{Statement, list},
};
use crate::{
    table::{Column, TableName},
    value::{Row, Type, Value},
};

/// How long a server lets a statement wait for a lock.
///
/// The server must end that wait itself. It would not notice that the client has given up, and such
/// connections would pile up.
pub(crate) const LOCK_TIMEOUT_SECONDS: u64 = 30;

/// How a kind of database is spoken to. It touches none.
pub(crate) trait Engine: Sync {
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

    /// What its users must know before they rely on it.
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// Refuses the name of a table or column if the engine would silently take it for a shorter
    /// one.
    fn check_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// The statements that a session begins with.
    fn setup(&self) -> Vec<String> {
        Vec::new()
    }

    /// What must follow a statement to learn how many rows that matched, unless the driver tells.
    #[cfg_attr(not(feature = "odbc"), expect(dead_code))]
    fn count_query(&self) -> Option<&'static str> {
        None
    }

    fn catalogue(&self) -> CatalogueQueries;

    /// A query for the schema in which this connection makes its tables.
    fn default_schema_query(&self) -> &'static str;

    /// A query about a table, whose answer changes when its rows may have changed without a trigger
    /// firing.
    fn storage_query(&self) -> &'static str;

    /// A query about a table, whose answer changes when it is made anew or its partitions change,
    /// and seldom otherwise.
    fn files_query(&self) -> &'static str {
        self.storage_query()
    }

    /// Where [`Self::storage`] does not show a TRUNCATE, what does.
    fn storage_ids(&self) -> Option<StorageIds> {
        None
    }

    /// A statement that gives this transaction's entries its parameter as their trail.
    fn set_trail(&self) -> &'static str;

    /// A statement that must follow that before the transaction ends.
    fn clear_trail(&self) -> &'static str;

    fn session_queries(&self) -> Option<SessionQueries> {
        None
    }

    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        None
    }

    /// Where an account sees a table's triggers only by a right of its own: a query for its grants,
    /// each as one line.
    fn trigger_grants_query(&self) -> Option<&'static str> {
        None
    }

    /// A query for the names of the tables in the connection's own schema. It has those on which
    /// the account has no right, if it can.
    fn own_tables_query(&self) -> Option<&'static str> {
        None
    }

    /// A query for a row if names of tables that differ only in letter case are one.
    fn case_folding_query(&self) -> Option<&'static str> {
        None
    }

    /// What it takes to reach the tables of this quoted schema, if that is a right of its own.
    fn need_to_enter(&self, _schema: &str) -> Option<Need> {
        None
    }

    /// Whether a table with these columns should get no more text that is stored within its rows.
    fn is_row_full(&self, _columns: &[Column]) -> bool {
        false
    }

    /// Whether it knows `SET CONSTRAINTS`.
    fn defers_constraints(&self) -> bool {
        false
    }

    /// Whether a trigger can be dropped, and made again from its text, without another session
    /// noticing.
    fn can_recreate_triggers(&self) -> bool {
        false
    }

    /// The statement after which the session's clock stands at this time; or, for `None`, runs
    /// again.
    fn set_clock(&self, _time: Option<DateTime<Utc>>) -> Option<String> {
        None
    }

    /// The statements that give a column of this quoted table the type `declared`, unless that must
    /// be done by hand.
    fn retype(
        &self,
        _table: &str,
        _column: &Column,
        _declared: &str,
        _is_key: bool,
    ) -> Option<Vec<String>> {
        None
    }

    /// A query for the account, as a GRANT names it. `None` if the engine has no accounts.
    fn account_query(&self) -> Option<&'static str>;

    /// A statement that fails as this `CREATE TABLE` would for lack of a right, and that a rollback
    /// undoes.
    fn dry_run_create(&self, create: String) -> Option<String> {
        Some(create)
    }

    /// What follows GRANT to let an account make tables in this quoted schema.
    fn right_to_create(&self, _schema: &str) -> String {
        "CREATE TABLE".into()
    }

    /// The statements after which another soon gives up its wait for the lock of a table.
    /// [`Self::setup`] undoes them.
    fn impatience(&self) -> &'static [&'static str] {
        &[]
    }

    /// Reads a row of [`CatalogueQueries::columns`].
    fn column(&self, name: String, declared: &str, more: &[Value]) -> Column;

    /// The column that it would make for values of this type. `keys` is how many columns the
    /// table's key has if this is one of them, and else 0.
    fn declare(&self, name: &str, kind: &Type, keys: usize) -> (Column, String);

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn quote_table(&self, table: &TableName) -> String {
        Vec::from_iter(
            table
                .schema
                .iter()
                .chain([&table.name])
                .map(|name| self.quote(name)),
        )
        .join(".")
    }

    /// The expression that reads a column without loss, or its stored bytes if `raw`.
    fn select(&self, column: &Column, raw: bool) -> String;

    /// What [`Self::select`] reads; or, if that is over `most` bytes, something shorter that is
    /// still over.
    fn truncate(&self, _column: &Column, selected: String, max: usize) -> String {
        format!("substr({selected}, 1, {})", max + 1)
    }

    /// A query for the first rows of another.
    fn at_most(&self, rows: usize, query: String) -> String {
        format!("{query} LIMIT {rows}")
    }

    /// A `CREATE TABLE` or `CREATE INDEX` that does nothing if its name is taken.
    fn if_absent(&self, create: String) -> String {
        let end = create.match_indices(' ').nth(1).map_or(0, |(at, _)| at);
        format!("{} IF NOT EXISTS{}", &create[..end], &create[end..])
    }

    /// Finishes a value that [`Self::select`] has read.
    fn decode(&self, value: Value, _column: &Column) -> Value {
        value
    }

    /// Whether it keeps each value as it was spelt, and finds it only by that spelling.
    fn keeps_spelling(&self) -> bool {
        false
    }

    /// Whether the column keeps what a JSON value means, and not how it was written.
    fn rewrites_json(&self, _column: &Column) -> bool {
        false
    }

    /// Adds a parameter, and returns what stands for it.
    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String;

    /// The condition that a stored column is equal to a bound value, or greater, as `sign` says.
    fn compare(&self, column: &Column, operator: &str, value: &str) -> String {
        format!("{} {operator} {value}", self.stored(column))
    }

    /// The condition that a row comes after this one in the order of the key.
    fn after_key(&self, statement: &mut Statement, shape: Shape, row: &Row) -> String {
        let names = list(shape.key_columns().map(|column| self.stored(column)), ", ");
        let values = list(
            shape
                .key
                .iter()
                .map(|&index| self.bind(statement, &row[index], &shape.columns[index])),
            ", ",
        );
        format!("({names}) > ({values})")
    }

    fn stored(&self, column: &Column) -> String {
        format!("kept.{}", self.quote(&column.name))
    }

    /// The condition that a stored column is not NULL.
    fn has_value(&self, column: &Column) -> String {
        format!("{} IS NOT NULL", self.stored(column))
    }

    /// How an index names a column.
    fn index_part(&self, column: &Column) -> String {
        self.quote(&column.name)
    }

    /// What it makes of a value that fits its column's type.
    fn as_stored(&self, value: Value) -> Value {
        value
    }

    /// Why it cannot store this, though it fits the column's type.
    fn refusal_reason(&self, value: &Value, column: &Column) -> Option<Cause>;

    /// What it would read back, if the column takes this value though its [`Type`] does not.
    fn takes_anyway(&self, _value: &Value, _column: &Column) -> Option<Value> {
        None
    }

    /// What must come before a table can be made in this schema.
    fn create_schema(&self, _schema: &str) -> Option<String> {
        None
    }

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

    /// Begins a transaction that sees these tables, and all others, as of one moment.
    fn snapshot(&self, tables: &[&str]) -> Vec<String>;

    /// Reads at least the stored rows that have the keys of `rows`.
    fn lookup(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn insert(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn update(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn delete(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;
}

/// The databases that have a dialect.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DatabaseKind {
    Postgres,
    MariaDb,
    MySql,
    Sqlite,
    Oracle,
    SqlServer,
}

/// The statements that work with one savepoint. They are never nested.
pub(crate) struct SavepointStatements {
    pub(crate) set: &'static [&'static str],
    /// Keeps what was done after the savepoint.
    pub(crate) release: &'static [&'static str],
    /// Undoes what was done after the savepoint.
    pub(crate) rollback: &'static [&'static str],
}

/// The statements between which foreign keys are neither checked nor followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ForeignKeySwitch {
    pub(crate) off: &'static str,
    pub(crate) on: &'static str,
    /// They work only outside a transaction.
    pub(crate) spans_transaction: bool,
    /// No trigger fires between them either.
    pub(crate) stops_triggers: bool,
    /// Where it takes a right of its own.
    pub(crate) right: Option<SwitchRight>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SwitchRight {
    /// What follows GRANT.
    pub(crate) name: &'static str,
    /// After the first, in a transaction that is rolled back, the second gives a row if the account
    /// has the right.
    pub(crate) attempt: &'static str,
    /// A query that returns a row if `attempt` has succeeded.
    pub(crate) succeeded: &'static str,
}

/// A right, and statements that fail without it.
pub(crate) struct Need {
    /// What follows GRANT.
    pub(crate) right: String,
    pub(crate) trials: Vec<String>,
}

/// [`Engine::after_key`] without a comparison of rows.
pub(super) fn after_key_by_columns(
    dialect: &dyn Engine,
    statement: &mut Statement,
    shape: Shape,
    row: &Row,
) -> String {
    let mut compare = |index: usize, operator| {
        let column = &shape.columns[index];
        dialect.compare(
            column,
            operator,
            &dialect.bind(statement, &row[index], column),
        )
    };
    let ways = (0..shape.key.len()).map(|last| {
        list(
            (0..=last).map(|part| compare(shape.key[part], if part == last { ">" } else { "=" })),
            " AND ",
        )
    });
    format!("({})", list(ways, " OR "))
}
