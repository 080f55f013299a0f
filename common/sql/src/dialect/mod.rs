//! All that differs between databases.

mod catalogue;
mod innodb;
mod interface;
mod merging;
pub(crate) mod mysql;
pub(crate) mod oracle;
mod placeholders;
pub(crate) mod postgres;
mod shape;
pub(crate) mod sql_server;
pub(crate) mod sqlite;
mod statement;
mod wkb;

pub(crate) use self::{
    catalogue::{DiagnosticQuery, SessionQueries, StorageIds},
    interface::{DatabaseKind, Engine, ForeignKeySwitch, LOCK_TIMEOUT_SECONDS, Need},
    shape::Shape,
    statement::{COUNT, Parameter, Statement, about, list, with_text},
};

use crate::{
    table::Column,
    value::{
        Value,
        fit::{interpret, to_storage_class},
    },
};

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
