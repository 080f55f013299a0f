//! All that differs between databases.

mod merging;
mod mysql;
#[cfg(feature = "odbc")]
mod odbc;
mod oracle;
mod placeholders;
mod pooler;
pub(crate) mod postgres;
mod shape;
mod sql_server;
mod sqlite;
mod statement;
pub(crate) mod triggers;
mod wkb;

use anyhow::{Result, bail};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures_util::stream::BoxStream;

use crate::{
    Access,
    fit::{interpret, to_storage_class},
    rights::Need,
    table::{Column, TableName},
    value::{Row, Type, Value},
};
pub(crate) use shape::Shape;
pub(crate) use statement::{Parameter, Statement};
use towpath_wire::{Cause, cause};
use triggers::Triggers;

/// A query that finds a row if something is wrong.
pub(crate) struct DiagnosticQuery {
    pub(crate) query: &'static str,
    /// Says what is wrong, or what to do, given the row's one text.
    pub(crate) explain: fn(&str) -> Cause,
}

/// Queries about a table. Each takes its schema, which may be NULL, and its name.
pub(crate) struct CatalogueQueries {
    /// For each column: its name, its type, whether it is generated (`1`), and what [`Engine::column`] wants besides.
    pub(crate) columns: &'static str,
    /// The name of each unique index with each of its columns, in order, the primary key first.
    pub(crate) uniques: &'static str,
    /// The tables that its foreign keys point to.
    pub(crate) parents: &'static str,
    /// Its triggers that are switched on: the name, when it fires (see [`triggers::Trigger`]), and what changes when it is made anew.
    pub(crate) triggers: &'static str,
    /// For each trigger and rule that a write to it sets off, other than Towpath's: its name, its text, whether a delete may set
    /// it off (`1`), and whether it fires in spite of [`ForeignKeySwitch`] (`1`).
    pub(crate) user_triggers: &'static str,
    /// This one takes nothing, and lists what a trigger may run in turn: `table` or `routine`, that one's name, and the text of
    /// one of the table's triggers or of the routine. A text that the account may not read is NULL.
    pub(crate) stored_code: &'static str,
    /// A row if a policy hides some of its rows from the account. It says what to do about that.
    pub(crate) row_security: Option<DiagnosticQuery>,
    /// For each unique key that [`ForeignKeySwitch`] switches off too: its name, and the condition that the row `written` breaks it.
    pub(crate) deferrable_uniques: Option<&'static str>,
    /// This one takes a schema twice, and has a row for each column of each foreign key there, in order: its name; the schema and
    /// name of the child, of the child's root, of the parent and of the parent's root; its actions on delete and on update; and
    /// the column of the child and of the parent.
    pub(crate) foreign_keys: &'static str,
}

/// Queries about the server's sessions. The last two take what the first gives.
#[derive(Clone, Copy)]
pub(crate) struct SessionQueries {
    pub(crate) own_id: &'static str,
    /// A row if that session is running a statement.
    pub(crate) is_busy: &'static str,
    /// The statement that ends that session, if it is there.
    pub(crate) terminate: &'static str,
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
    /// After the first, in a transaction that is rolled back, the second gives a row if the account has the right.
    pub(crate) probe: [&'static str; 2],
}

/// One connection, with its session set to UTC and to refuse what it would otherwise bend.
#[async_trait]
pub(crate) trait DriverSession: Send + Sync {
    /// Values come as the engine stores or prints them.
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>>;

    /// Returns how many rows it matched.
    async fn execute(&mut self, statement: Statement) -> Result<u64>;

    /// In one trip to the server, where that can be done.
    async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        self.execute(statements.join("; ").into()).await.map(drop)
    }

    /// The most bytes of values that one statement may have.
    fn max_statement_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether another file has taken the place of the one that it has open.
    fn is_stale(&self) -> bool {
        false
    }
}

/// How a kind of database is spoken to. It touches none.
pub(crate) trait Engine: Sync {
    /// What [`by_name`] finds it by.
    fn name(&self) -> &'static str;

    /// What its users must know before they rely on it.
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// Refuses the name of a table or column if the engine would silently take it for a shorter one.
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

    fn triggers(&self) -> &'static dyn Triggers;

    fn session_queries(&self) -> Option<SessionQueries> {
        None
    }

    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        None
    }

    /// Where an account sees a table's triggers only by a right of its own: a query for its grants, each as one line.
    fn trigger_grants_query(&self) -> Option<&'static str> {
        None
    }

    /// A query for the names of the tables in the connection's own schema. It has those on which the account has no right, if it can.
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

    /// Whether a trigger can be dropped, and made again from its text, without another session noticing.
    fn can_recreate_triggers(&self) -> bool {
        false
    }

    /// The statement after which the session's clock stands at this time; or, for `None`, runs again.
    fn set_clock(&self, _time: Option<DateTime<Utc>>) -> Option<String> {
        None
    }

    /// The statements that give a column of this quoted table the type `declared`, unless that must be done by hand.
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

    /// A statement that fails as this `CREATE TABLE` would for lack of a right, and that a rollback undoes.
    fn dry_run_create(&self, create: String) -> Option<String> {
        Some(create)
    }

    /// What follows GRANT to let an account make tables in this quoted schema.
    fn right_to_create(&self, _schema: &str) -> String {
        "CREATE TABLE".into()
    }

    /// The statements after which another soon gives up its wait for the lock of a table. [`Self::setup`] undoes them.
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

    /// What [`Self::select`] reads; or, if that is over `most` bytes, something shorter that is still over.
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

    /// The statements that set a savepoint, that keep what followed it, and that undo that.
    fn savepoint(&self) -> [&'static [&'static str]; 3] {
        [
            &["SAVEPOINT part"],
            &["RELEASE SAVEPOINT part"],
            &["ROLLBACK TO SAVEPOINT part", "RELEASE SAVEPOINT part"],
        ]
    }

    /// Begins a transaction that sees these tables, and all others, as of one moment.
    fn snapshot(&self, tables: &[&str]) -> Vec<String>;

    /// Reads at least the stored rows that have the keys of `rows`.
    fn lookup(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn insert(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn update(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn delete(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;
}

pub(crate) async fn connect(
    url: &str,
    access: Access,
) -> Result<(&'static dyn Engine, Box<dyn DriverSession>)> {
    match url.split_once(':').map_or("", |(scheme, _)| scheme) {
        "postgres" | "postgresql" => postgres::connect(url).await,
        "mysql" | "mariadb" => mysql::connect(url).await,
        "sqlite" => sqlite::connect(url, access).await,
        #[cfg(feature = "odbc")]
        "odbc" => odbc::connect(&url["odbc:".len()..]).await,
        #[cfg(not(feature = "odbc"))]
        "odbc" => {
            bail!(cause!(
                "no-odbc",
                "this build has no ODBC; install the Debian package, or build with `--features odbc`"
            ))
        }
        _ => bail!(cause!(
            "database-url-scheme",
            "its URL must start with postgres://, mysql://, sqlite:// or odbc:"
        )),
    }
}

pub(crate) fn by_name(name: &str) -> Option<&'static dyn Engine> {
    let all: [&dyn Engine; 6] = [
        &postgres::Postgres,
        &mysql::MySql::Maria,
        &mysql::MySql::Oracle,
        &sqlite::Sqlite,
        &oracle::Oracle,
        &sql_server::SqlServer,
    ];
    all.into_iter().find(|dialect| dialect.name() == name)
}

/// A value as it was read, typed as its column says. A key stays in the form that finds its row.
pub(crate) fn typed(dialect: &dyn Engine, value: Value, column: &Column, is_key: bool) -> Value {
    match (value, column.encoding) {
        (Value::Bytes(bytes), Some(encoding)) => {
            let text = encoding
                .decode_without_bom_handling_and_without_replacement(&bytes)
                .map(String::from);
            text.map_or(Value::Bytes(bytes), Value::Text)
        }
        (value, _) if is_key && dialect.keeps_spelling() => {
            Some(interpret(value.clone(), &column.kind))
                .filter(|typed| to_storage_class(typed.clone()) == value)
                .unwrap_or(value)
        }
        (value, _) => interpret(dialect.decode(value, column), &column.kind),
    }
}

/// [`Engine::after_key`] without a comparison of rows.
fn after_key_by_columns(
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

pub(crate) fn list(items: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(items).join(between)
}
