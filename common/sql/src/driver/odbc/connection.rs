//! The blocking side of an ODBC connection: its statements, transactions and cursors.

use anyhow::{Context, Result, bail};
use odbc_api::parameter::InputParameter;
use odbc_api::{ConnectionOptions, Cursor, CursorRow, DataType, ResultSetMetadata};
use towpath_wire::cause;

use super::error::from_odbc;
use super::values::{is_misread, is_mysql, read_column, to_odbc_parameter, to_question_marks};
use crate::dialect::mysql::MySql;
use crate::dialect::oracle::Oracle;
use crate::dialect::postgres::Postgres;
use crate::dialect::sql_server::SqlServer;
use crate::dialect::{DatabaseKind, Dialect, Statement};
use crate::value::{Row, Value, row_size};

/// The thread hands rows over in chunks of about this many bytes.
const CHUNK_BYTES: usize = 256 << 10;
/// A setting for PostgreSQL's driver. Without it, the driver puts its own savepoint around each
/// statement, and loses Towpath's savepoint when it rolls back to its own.
const NO_OWN_SAVEPOINTS: &str = "Protocol=7.4-0";

/// The blocking side of a connection.
pub(super) struct OdbcConnection {
    handle: odbc_api::Connection<'static>,
    pub(super) dialect: &'static dyn Dialect,
    is_in_transaction: bool,
}

impl OdbcConnection {
    /// Connects, finds the dialect, and sets the session up. PostgreSQL is connected to a second
    /// time, with [`NO_OWN_SAVEPOINTS`].
    pub(super) fn open(settings: &str) -> Result<Self> {
        let options = ConnectionOptions {
            login_timeout_sec: Some(25),
            ..Default::default()
        };
        let handle = odbc_api::environment()?
            .connect_with_connection_string(settings, options)
            .map_err(from_odbc)?;
        let dialect: &dyn Dialect = match handle.database_management_system_name()?.as_str() {
            "PostgreSQL" if !settings.ends_with(NO_OWN_SAVEPOINTS) => {
                return Self::open(&format!(
                    "{};{NO_OWN_SAVEPOINTS}",
                    settings.trim_end_matches(';')
                ));
            }
            "PostgreSQL" => &Postgres,
            "MariaDB" => &MySql::Maria,
            "MySQL" => &MySql::Oracle,
            "Oracle" => &Oracle,
            "Microsoft SQL Server" => &SqlServer,
            other => {
                bail!(cause!(
                    "unknown-engine",
                    "it is {engine}, and Towpath knows Oracle, SQL Server, PostgreSQL, MySQL and MariaDB",
                    engine = other
                ))
            }
        };
        let mut connection = Self {
            handle,
            dialect,
            is_in_transaction: false,
        };
        for statement in dialect.setup() {
            connection.execute(statement.into())?;
        }
        Ok(connection)
    }

    /// Ends the transaction that PostgreSQL's driver leaves open after a failure, and passes the
    /// outcome on.
    ///
    /// That driver begins a transaction of its own for a cursor. With [`NO_OWN_SAVEPOINTS`] it does
    /// not end that after a failure, and the server would refuse every later statement.
    pub(super) fn recover_from<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err()
            && !self.is_in_transaction
            && self.dialect.kind() == DatabaseKind::Postgres
        {
            // If this fails too, the connection is lost, and the first error says more.
            let _ = self.handle.execute("ROLLBACK", (), None);
        }
        outcome
    }

    /// Rolls back an open transaction first, because some drivers commit when they disconnect.
    pub(super) fn close(mut self) {
        if self.is_in_transaction && self.end_transaction(false).is_err() {
            // Dropping the handle would try the rollback again, and panic.
            std::mem::forget(self.handle);
        }
    }

    /// Runs a statement, and returns how many rows it has matched.
    ///
    /// BEGIN, COMMIT and ROLLBACK become ODBC's own calls, since Oracle has no other way to begin a
    /// transaction.
    pub(super) fn execute(&mut self, statement: Statement) -> Result<u64> {
        match statement.sql.as_str() {
            "BEGIN" => {
                self.is_in_transaction = true;
                self.handle.set_autocommit(false).map_err(from_odbc)?;
                return Ok(0);
            }
            word @ ("COMMIT" | "ROLLBACK") if self.is_in_transaction => {
                self.end_transaction(word == "COMMIT")?;
                return Ok(0);
            }
            _ => {}
        }
        if let Some(count_query) = self.dialect.count_query()
            && !statement.parameters.is_empty()
        {
            return self.execute_and_count(statement, count_query);
        }
        let (sql, parameters) = self.bind(statement)?;
        let mut handle = self.handle.preallocate().map_err(from_odbc)?;
        handle
            .execute(&sql, &parameters[..])
            .map(drop)
            .map_err(from_odbc)?;
        Ok(handle.row_count().ok().flatten().unwrap_or(0) as u64)
    }

    /// Runs a statement together with the query that says how many rows it has matched.
    fn execute_and_count(&mut self, mut statement: Statement, count_query: &str) -> Result<u64> {
        statement.sql.extend(["; ", count_query]);
        let mut rows = Vec::new();
        self.query(statement, |chunk| {
            rows.extend(chunk);
            true
        })?;
        let count = rows
            .iter()
            .flatten()
            .next()
            .with_context(|| cause!("no-row-count", "there is no count of rows"))?;
        Ok(count.to_string().parse()?)
    }

    /// Commits or rolls back, and returns to autocommit. A commit that fails is rolled back.
    fn end_transaction(&mut self, commits: bool) -> Result<()> {
        let committed = if commits {
            self.handle.commit()
        } else {
            Ok(())
        };
        if !commits || committed.is_err() {
            self.handle.rollback().map_err(from_odbc)?;
        }
        self.is_in_transaction = false;
        committed
            .and(self.handle.set_autocommit(true))
            .map_err(from_odbc)
    }

    /// Runs a query, and gives its rows to `take` in chunks. Stops early if `take` returns false.
    pub(super) fn query(
        &mut self,
        statement: Statement,
        mut take: impl FnMut(Vec<Row>) -> bool,
    ) -> Result<()> {
        let (sql, parameters) = self.bind(statement)?;
        let Some(mut cursor) = self
            .handle
            .execute(&sql, &parameters[..], None)
            .map_err(from_odbc)?
        else {
            return Ok(());
        };
        let columns = 1..=cursor.num_result_cols().map_err(from_odbc)? as u16;
        let kinds =
            columns.map(|number| Ok((number, cursor.col_data_type(number).map_err(from_odbc)?)));
        let kinds = kinds.collect::<Result<Vec<_>>>()?;
        let mut chunk = Vec::new();
        let mut bytes = 0;
        while let Some(mut row) = cursor.next_row().map_err(from_odbc)? {
            let row: Row = kinds
                .iter()
                .map(|&(number, kind)| self.read_value(&mut row, number, kind))
                .collect::<Result<_>>()?;
            bytes += row_size(&row);
            chunk.push(row);
            if bytes >= CHUNK_BYTES {
                bytes = 0;
                if !take(std::mem::take(&mut chunk)) {
                    return Ok(());
                }
            }
        }
        take(chunk);
        Ok(())
    }

    fn read_value(&self, row: &mut CursorRow, number: u16, kind: DataType) -> Result<Value> {
        use DataType::*;
        let is_text = matches!(
            kind,
            Char { .. }
                | WChar { .. }
                | Varchar { .. }
                | WVarchar { .. }
                | LongVarchar { .. }
                | WLongVarchar { .. }
        );
        // MariaDB's driver would end a text at its first NUL, but returns all of it as bytes.
        if is_text && is_mysql(self.dialect) {
            let text = |bytes| {
                String::from_utf8(bytes).with_context(|| {
                    cause!(
                        "odbc-not-utf8",
                        "a text is not UTF-8; leave the driver's CHARSET unset"
                    )
                })
            };
            return match read_column(row, number, Varbinary { length: None })? {
                Value::Bytes(bytes) => text(bytes).map(Value::Text),
                null => Ok(null),
            };
        }
        read_column(row, number, kind)
    }

    /// The SQL and the parameters of a statement, as ODBC takes them.
    fn bind(
        &self,
        Statement { sql, parameters }: Statement,
    ) -> Result<(String, Vec<Box<dyn InputParameter>>)> {
        if is_mysql(self.dialect)
            && let Some(character) = sql.chars().find(|character| is_misread(*character))
        {
            bail!(cause!(
                "odbc-misreads-name",
                "MariaDB's ODBC driver misreads {sign} in a name; use a mysql:// URL",
                sign = character
            ));
        }
        let (sql, order) = match self.dialect.kind() {
            DatabaseKind::Postgres if !parameters.is_empty() => to_question_marks(&sql),
            _ => (sql, (0..parameters.len()).collect()),
        };
        let bound = order
            .into_iter()
            .filter_map(|index| parameters.get(index))
            .map(|parameter| to_odbc_parameter(self.dialect, parameter));
        Ok((sql, bound.collect()))
    }
}
