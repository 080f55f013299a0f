//! The SQL and the types of each kind of database. A dialect only makes text, and has no
//! connection.
//!
//! - [`interface`] is the trait of a dialect; start there. [`catalogue`] has the queries that it
//!   provides.
//! - [`statement`] and [`shape`] are what its methods return and take.
//! - [`postgres`], [`mysql`], [`sqlite`], [`oracle`] and [`sql_server`] implement it.
//! - [`placeholders`] and [`merging`] build the statements that several dialects have in common.
//! - [`wkb`] and [`innodb`] are helpers for MySQL.
//!
//! In all SQL, `kept` is the alias of the stored table. `given` is a table of bound rows, whose
//! columns are called `c0`, `c1` and so on, by their index in the shape.

mod catalogue;
mod innodb;
mod interface;
mod merging;
pub mod mysql;
pub mod oracle;
mod placeholders;
pub mod postgres;
mod shape;
pub mod sql_server;
pub mod sqlite;
mod statement;
mod wkb;

pub use self::catalogue::{DiagnosticQuery, SessionQueries, StorageIds};
pub(crate) use self::interface::LOCK_TIMEOUT_SECONDS;
pub use self::interface::{DatabaseKind, Dialect, ForeignKeySwitch, RequiredRight};
pub use self::shape::TableShape;
pub use self::statement::{COUNT_AS_TEXT, Parameter, Statement, join_sql, table_query, with_text};
use crate::table::Column;
use crate::value::Value;
use crate::value::fit::{interpret, to_storage_class};

/// Finds a dialect by its [`Dialect::name`].
pub(crate) fn by_name(name: &str) -> Option<&'static dyn Dialect> {
    let all: [&dyn Dialect; 6] = [
        &postgres::Postgres,
        &mysql::MySql::Maria,
        &mysql::MySql::Oracle,
        &sqlite::Sqlite,
        &oracle::Oracle,
        &sql_server::SqlServer,
    ];
    all.into_iter().find(|dialect| dialect.name() == name)
}

/// Gives a value that was read the type of its column.
///
/// Where the database finds a key only by its stored spelling, a key is left untyped if typing
/// would change that spelling.
pub fn typed(dialect: &dyn Dialect, value: Value, column: &Column, is_key: bool) -> Value {
    match (value, column.encoding) {
        (Value::Bytes(bytes), Some(encoding)) => {
            let text = encoding
                .decode_without_bom_handling_and_without_replacement(&bytes)
                .map(String::from);
            text.map_or(Value::Bytes(bytes), Value::Text)
        }
        (value, _) if is_key && dialect.keeps_spelling() => {
            let typed = interpret(value.clone(), &column.kind);
            if to_storage_class(typed.clone()) == value {
                typed
            } else {
                value
            }
        }
        (value, _) => interpret(dialect.decode(value, column), &column.kind),
    }
}
