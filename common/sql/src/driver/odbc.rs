//! A connection through an ODBC driver, to whichever database is behind it.
//!
//! ODBC calls block, so each connection has a thread of its own. [`OdbcSession`] sends tasks to
//! that thread, where they run on the [`OdbcConnection`].

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use futures_util::stream::{
    BoxStream, {self},
};
use futures_util::{StreamExt, TryStreamExt};
use odbc_api::parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType};
use odbc_api::{ConnectionOptions, Cursor, CursorRow, DataType, Nullable, ResultSetMetadata};
use tokio::sync::{mpsc, oneshot};
use towpath_wire::{Cause, cause};

use super::session::DriverSession;
use crate::dialect::mysql::MySql;
use crate::dialect::oracle::Oracle;
use crate::dialect::postgres::Postgres;
use crate::dialect::sql_server::SqlServer;
use crate::dialect::{DatabaseKind, Dialect, Parameter, Statement, join_sql};
use crate::error::{DatabaseErrorCode, classify};
use crate::value::{Row, Value, row_size};

/// The thread hands rows over in chunks of about this many bytes.
const CHUNK_BYTES: usize = 256 << 10;
/// Longer values are bound as large objects.
const MAX_SHORT_BYTES: usize = 2000;

/// Work for a connection's thread.
type OdbcTask = Box<dyn FnOnce(&mut OdbcConnection) + Send>;

/// The asynchronous side of a connection. When it is dropped, the thread closes the connection.
struct OdbcSession(mpsc::UnboundedSender<OdbcTask>);

/// The blocking side of a connection.
struct OdbcConnection {
    handle: odbc_api::Connection<'static>,
    dialect: &'static dyn Dialect,
    is_in_transaction: bool,
}

/// Starts a thread, which connects with this ODBC connection string.
pub(super) async fn connect(
    settings: &str,
) -> Result<(&'static dyn Dialect, Box<dyn DriverSession>)> {
    let settings = settings.to_owned();
    let (sender, mut tasks) = mpsc::unbounded_channel::<OdbcTask>();
    let (reply, opened) = oneshot::channel();
    let serve = move || match OdbcConnection::open(&settings) {
        Ok(mut connection) => {
            let _ = reply.send(Ok(connection.dialect));
            while let Some(task) = tasks.blocking_recv() {
                task(&mut connection);
            }
            connection.close();
        }
        Err(error) => {
            let _ = reply.send(Err(error));
        }
    };
    std::thread::Builder::new()
        .name("odbc".into())
        .spawn(serve)?;
    Ok((opened.await??, Box::new(OdbcSession(sender))))
}

#[async_trait]
impl DriverSession for OdbcSession {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        let (sender, chunks) = mpsc::channel(1);
        let task = move |connection: &mut OdbcConnection| {
            let outcome = connection.query(statement, |chunk| {
                sender.blocking_send(Ok(Some(chunk))).is_ok()
            });
            // `None` marks the proper end of the rows.
            let end = connection.recover_from(outcome).map(|()| None);
            let _ = sender.blocking_send(end);
        };
        // If the thread has stopped, the channel closes without that mark, and the stream fails.
        let _ = self.0.send(Box::new(task));
        let chunks = stream::try_unfold(chunks, async |mut chunks| {
            let chunk: Option<Vec<Row>> = chunks.recv().await.with_context(thread_stopped)??;
            anyhow::Ok(chunk.map(|rows| (stream::iter(rows).map(Ok), chunks)))
        });
        chunks.try_flatten().boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(Box::new(move |connection| {
            let outcome = connection.execute(statement);
            let _ = reply.send(connection.recover_from(outcome));
        }));
        outcome.await.with_context(thread_stopped)?
    }

    async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        for statement in statements {
            self.execute(statement.into()).await?;
        }
        Ok(())
    }
}

/// A setting for PostgreSQL's driver. Without it, the driver puts its own savepoint around each
/// statement, and loses Towpath's savepoint when it rolls back to its own.
const NO_OWN_SAVEPOINTS: &str = "Protocol=7.4-0";
fn thread_stopped() -> Cause {
    cause!("odbc-stopped", "the ODBC driver has stopped")
}

impl OdbcConnection {
    /// Connects, finds the dialect, and sets the session up. PostgreSQL is connected to a second
    /// time, with [`NO_OWN_SAVEPOINTS`].
    fn open(settings: &str) -> Result<Self> {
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
    fn recover_from<T>(&mut self, outcome: Result<T>) -> Result<T> {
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
    fn close(mut self) {
        if self.is_in_transaction && self.end_transaction(false).is_err() {
            // Dropping the handle would try the rollback again, and panic.
            std::mem::forget(self.handle);
        }
    }

    /// Runs a statement, and returns how many rows it has matched.
    ///
    /// BEGIN, COMMIT and ROLLBACK become ODBC's own calls, since Oracle has no other way to begin a
    /// transaction.
    fn execute(&mut self, statement: Statement) -> Result<u64> {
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
    fn query(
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

/// Whether MariaDB's driver misreads this character in UTF-16. It looks for the start of a
/// surrogate pair in the wrong byte, and then reads past the end of the text.
fn is_misread(character: char) -> bool {
    character
        .encode_utf16(&mut [0; 2])
        .iter()
        .any(|unit| unit & 0xFC == 0xD8)
}

fn is_mysql(dialect: &dyn Dialect) -> bool {
    matches!(dialect.kind(), DatabaseKind::MariaDb | DatabaseKind::MySql)
}

/// Replaces each `$n` outside quotes by `?`. Also returns the index of the parameter for each `?`.
fn to_question_marks(sql: &str) -> (String, Vec<usize>) {
    let mut plain = String::new();
    let mut order = Vec::new();
    let mut quote = None;
    let mut characters = sql.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '$' && quote.is_none() {
            let digits = String::from_iter(std::iter::from_fn(|| {
                characters.next_if(char::is_ascii_digit)
            }));
            order.extend(
                digits
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| number.checked_sub(1)),
            );
            plain.push('?');
            continue;
        }
        quote = match quote {
            None => Some(character).filter(|character| matches!(character, '"' | '\'')),
            open => open.filter(|open| *open != character),
        };
        plain.push(character);
    }
    (plain, order)
}

fn to_odbc_parameter(dialect: &dyn Dialect, parameter: &Parameter) -> Box<dyn InputParameter> {
    let text = |text: &str| Box::new(VarWCharBox::from_str_slice(text));
    match parameter {
        Parameter::One(Value::Null) => Box::new(VarWCharBox::null()),
        Parameter::One(Value::Bool(boolean)) => Box::new(i64::from(*boolean)),
        Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(*number) => {
            Box::new(number)
        }
        Parameter::One(Value::Float(number)) => Box::new(*number),
        Parameter::One(Value::Bytes(bytes)) => {
            let length = bytes.len().max(1).try_into().ok();
            let kind = if bytes.len() > MAX_SHORT_BYTES {
                DataType::LongVarbinary { length }
            } else {
                DataType::Varbinary { length }
            };
            Box::new(WithDataType::new(
                VarBinaryBox::from_vec(bytes.clone()),
                kind,
            ))
        }
        // MariaDB's driver gets UTF-8, because it misreads some UTF-16. See `is_misread`.
        Parameter::One(Value::Text(text)) if is_mysql(dialect) => {
            Box::new(VarCharBox::from_string(text.clone()))
        }
        // A long text would be bound as `ntext`, which some collations refuse.
        Parameter::One(Value::Text(long))
            if long.len() > MAX_SHORT_BYTES && dialect.kind() == DatabaseKind::SqlServer =>
        {
            Box::new(WithDataType::new(
                *text(long),
                DataType::WVarchar { length: None },
            ))
        }
        Parameter::One(other) => text(&other.to_string()),
        // ODBC has no arrays, so this is the text of a PostgreSQL array.
        Parameter::TextArray(buffer, ranges) => {
            let quoted =
                |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items = ranges.iter().map(|range| match range {
                Some(range) => quoted(&buffer[range.clone()]),
                None => "NULL".into(),
            });
            text(&format!("{{{}}}", join_sql(items, ",")))
        }
    }
}

/// Reads the value of the column with this number, which counts from 1.
fn read_column(row: &mut CursorRow, number: u16, kind: DataType) -> Result<Value> {
    let read = match kind {
        // A 32-bit float is read as its shortest decimal, so that 0.1 stays 0.1.
        DataType::Real => {
            let mut float = Nullable::<f32>::null();
            row.get_data(number, &mut float).map_err(from_odbc)?;
            float.into_opt().map(|float| {
                if float.is_finite() {
                    Value::Text(format!("{float:e}"))
                } else {
                    Value::Float(float.into())
                }
            })
        }
        DataType::Double | DataType::Float { .. } => {
            let mut float = Nullable::<f64>::null();
            row.get_data(number, &mut float).map_err(from_odbc)?;
            float.into_opt().map(Value::Float)
        }
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => {
            let mut bytes = Vec::new();
            let is_there = row.get_binary(number, &mut bytes).map_err(from_odbc)?;
            is_there.then_some(Value::Bytes(bytes))
        }
        _ => {
            let mut units = Vec::new();
            let is_there = row.get_wide_text(number, &mut units).map_err(from_odbc)?;
            is_there
                .then(|| String::from_utf16(&units).map(Value::Text))
                .transpose()?
        }
    };
    Ok(read.unwrap_or(Value::Null))
}

/// Classifies an ODBC error, and keeps only the first line of the database's own message.
fn from_odbc(error: odbc_api::Error) -> anyhow::Error {
    let odbc_api::Error::Diagnostics { record, .. } = error else {
        return error.into();
    };
    let reported = String::from_utf16_lossy(&record.message);
    // Each layer of ODBC puts its name in front, in brackets.
    let mut bare = reported.as_str();
    while let Some((_, rest)) = bare.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        bare = rest;
    }
    let words = bare
        .lines()
        .next()
        .unwrap_or_default()
        .trim_matches([' ', ';'])
        .to_owned();
    if reported.contains("Driver Manager") {
        return anyhow!(cause!(
            "odbc-no-driver",
            "{said}; `odbcinst -q -d` and `-q -s` list the drivers and DSNs",
            said = words
        ));
    }
    let state = record.state.as_str();
    let code = match record.native_error {
        number if reported.contains("ORA-") => DatabaseErrorCode::Oracle(number, state),
        number if reported.contains("SQL Server") => DatabaseErrorCode::SqlServer(number, state),
        // PostgreSQL's driver has only small numbers, so a large one is MySQL's.
        number @ 1000.. => DatabaseErrorCode::MySql(number, state),
        _ => DatabaseErrorCode::SqlState(state),
    };
    classify(code, words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_parameters_lose_their_numbers() {
        let (sql, order) = to_question_marks(r#"SELECT "a$1""'" || '$2"', $12::text, $1, $12"#);
        assert_eq!(
            (sql.as_str(), order),
            (
                r#"SELECT "a$1""'" || '$2"', ?::text, ?, ?"#,
                vec![11, 0, 11]
            )
        );
    }
}
