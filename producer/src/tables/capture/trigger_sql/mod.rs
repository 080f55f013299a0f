//! The triggers that log which keys of a table have changed.
//!
//! This folder only makes SQL text. [`log`] describes a trigger log, [`interface`] is what each
//! database must provide, and [`cascades`] follows foreign keys for MySQL. The other files have one
//! database each.
//!
//! On PostgreSQL and MySQL a trigger does not fail the application's write, even after the table's
//! columns have changed. If it cannot log the keys, it adds an entry whose trail is [`LOST_TRAIL`].

mod cascades;
mod interface;
mod log;
mod mysql;
mod oracle;
mod postgres;
mod sql_server;
mod sqlite;

use towpath_sql::dialect::{DatabaseKind, Dialect};

pub(crate) use self::interface::TriggerDialect;
pub(crate) use self::log::{InstalledTrigger, LOST_TRAIL, TriggerLog, UNSEEN_TRAIL};
use self::mysql::MySqlTriggers;
use self::oracle::OracleTriggers;
use self::postgres::PostgresTriggers;
use self::sql_server::SqlServerTriggers;
use self::sqlite::SqliteTriggers;

/// The triggers for the database that speaks this dialect.
pub(crate) fn for_dialect(dialect: &dyn Dialect) -> &'static dyn TriggerDialect {
    match dialect.kind() {
        DatabaseKind::Postgres => &PostgresTriggers,
        DatabaseKind::MariaDb | DatabaseKind::MySql => &MySqlTriggers,
        DatabaseKind::Sqlite => &SqliteTriggers,
        DatabaseKind::Oracle => &OracleTriggers,
        DatabaseKind::SqlServer => &SqlServerTriggers,
    }
}
