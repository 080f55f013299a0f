//! A session through an ODBC driver, with whichever engine is behind that.
//!
//! Drivers block, so each connection has a thread of its own.

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use odbc_api::{
    ConnectionOptions, Cursor, CursorRow, DataType, Nullable, ResultSetMetadata,
    parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType},
};
use tokio::sync::{mpsc, oneshot};
use towpath_wire::{Cause, cause};

use super::{
    Engine, Parameter, Session, Statement, mysql::MySql, oracle::Oracle, postgres::Postgres,
    sql_server::SqlServer,
};
use crate::{
    error::{Code, classified},
    value::{Row, Value, weight},
};

/// Rows are handed over in lots of about so many bytes.
const LOT: usize = 256 << 10;
/// Longer values are bound as a large object.
const SHORT: usize = 2000;

type Work = Box<dyn FnOnce(&mut Connection) + Send>;

struct Odbc(mpsc::UnboundedSender<Work>);

struct Connection {
    open: odbc_api::Connection<'static>,
    engine: &'static dyn Engine,
    is_in_transaction: bool,
}

pub(super) async fn connect(settings: &str) -> Result<(&'static dyn Engine, Box<dyn Session>)> {
    let (settings, (sender, mut works), (tell, opened)) = (
        settings.to_owned(),
        mpsc::unbounded_channel::<Work>(),
        oneshot::channel(),
    );
    std::thread::Builder::new()
        .name("odbc".into())
        .spawn(move || match Connection::open(&settings) {
            Ok(mut connection) => {
                let _ = tell.send(Ok(connection.engine));
                std::iter::from_fn(|| works.blocking_recv()).for_each(|work| work(&mut connection));
                connection.close();
            }
            Err(error) => drop(tell.send(Err(error))),
        })?;
    Ok((opened.await??, Box::new(Odbc(sender))))
}

#[async_trait]
impl Session for Odbc {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        let (sender, lots) = mpsc::channel(1);
        let work = move |connection: &mut Connection| {
            let outcome =
                connection.query(statement, |lot| sender.blocking_send(Ok(Some(lot))).is_ok());
            let _ = sender.blocking_send(connection.recovered(outcome).map(|()| None));
        };
        // Without its thread, the stream ends too early, and so fails.
        let _ = self.0.send(Box::new(work));
        let lots = stream::try_unfold(lots, async |mut lots| {
            let lot: Option<Vec<Row>> = lots.recv().await.with_context(ended)??;
            anyhow::Ok(lot.map(|rows| (stream::iter(rows).map(Ok), lots)))
        });
        lots.try_flatten().boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let (tell, outcome) = oneshot::channel();
        let _ = self.0.send(Box::new(move |connection| {
            let outcome = connection.execute(statement);
            let _ = tell.send(connection.recovered(outcome));
        }));
        outcome.await.with_context(ended)?
    }

    async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        for statement in statements {
            self.execute(statement.into()).await?;
        }
        Ok(())
    }
}

/// PostgreSQL's driver would put a savepoint of its own around each statement, and lose Towpath's as it undoes one.
const NO_OWN_SAVEPOINTS: &str = "Protocol=7.4-0";
fn ended() -> Cause {
    cause!("odbc-stopped", "the ODBC driver has stopped")
}

impl Connection {
    fn open(settings: &str) -> Result<Self> {
        let options = ConnectionOptions {
            login_timeout_sec: Some(25),
            ..Default::default()
        };
        let open = odbc_api::environment()?
            .connect_with_connection_string(settings, options)
            .map_err(plainly)?;
        let engine: &dyn Engine = match open.database_management_system_name()?.as_str() {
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
            open,
            engine,
            is_in_transaction: false,
        };
        engine
            .setup()
            .into_iter()
            .try_for_each(|statement| connection.execute(statement.into()).map(drop))?;
        Ok(connection)
    }

    /// PostgreSQL's driver begins a transaction of its own for a cursor. With [`NO_OWN_SAVEPOINTS`] it leaves that open
    /// after a failure, and the server would refuse every later statement.
    fn recovered<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() && !self.is_in_transaction && self.engine.name() == Postgres.name() {
            // If this fails too, the connection is lost, and the first error says more.
            let _ = self.open.execute("ROLLBACK", (), None);
        }
        outcome
    }

    /// Some drivers would commit as they disconnect.
    fn close(mut self) {
        if self.is_in_transaction && self.end(false).is_err() {
            // Dropping it would try again, and panic.
            std::mem::forget(self.open);
        }
    }

    /// ODBC has transactions of its own, and Oracle has no other way to begin one.
    fn execute(&mut self, mut statement: Statement) -> Result<u64> {
        match (statement.sql.as_str(), self.is_in_transaction) {
            ("BEGIN", _) => {
                self.is_in_transaction = true;
                return self.open.set_autocommit(false).map(|()| 0).map_err(plainly);
            }
            (word @ ("COMMIT" | "ROLLBACK"), true) => {
                return self.end(word == "COMMIT").map(|()| 0);
            }
            _ => {}
        }
        if let Some(count) = self
            .engine
            .count_query()
            .filter(|_| !statement.parameters.is_empty())
        {
            let mut rows = Vec::new();
            statement.sql.extend(["; ", count]);
            self.query(statement, |lot| {
                rows.extend(lot);
                true
            })?;
            return Ok(rows
                .concat()
                .first()
                .with_context(|| cause!("no-row-count", "there is no count of rows"))?
                .to_string()
                .parse()?);
        }
        let ((sql, parameters), mut handle) = (
            self.bind(statement)?,
            self.open.preallocate().map_err(plainly)?,
        );
        handle
            .execute(&sql, &parameters[..])
            .map(drop)
            .map_err(plainly)?;
        Ok(handle.row_count().ok().flatten().unwrap_or(0) as u64)
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        let committed = if commits { self.open.commit() } else { Ok(()) };
        if !commits || committed.is_err() {
            self.open.rollback().map_err(plainly)?;
        }
        self.is_in_transaction = false;
        committed
            .and(self.open.set_autocommit(true))
            .map_err(plainly)
    }

    /// It stops early if `take` returns false.
    fn query(
        &mut self,
        statement: Statement,
        mut take: impl FnMut(Vec<Row>) -> bool,
    ) -> Result<()> {
        let (sql, parameters) = self.bind(statement)?;
        let Some(mut cursor) = self
            .open
            .execute(&sql, &parameters[..], None)
            .map_err(plainly)?
        else {
            return Ok(());
        };
        let columns = 1..=cursor.num_result_cols().map_err(plainly)? as u16;
        let kinds =
            columns.map(|number| Ok((number, cursor.col_data_type(number).map_err(plainly)?)));
        let (kinds, mut lot, mut bytes) = (kinds.collect::<Result<Vec<_>>>()?, Vec::new(), 0);
        while let Some(mut row) = cursor.next_row().map_err(plainly)? {
            let row: Row = kinds
                .iter()
                .map(|&(number, kind)| self.value(&mut row, number, kind))
                .collect::<Result<_>>()?;
            bytes += weight(&row);
            lot.push(row);
            if bytes >= LOT {
                bytes = 0;
                if !take(std::mem::take(&mut lot)) {
                    return Ok(());
                }
            }
        }
        take(lot);
        Ok(())
    }

    fn value(&self, row: &mut CursorRow, number: u16, kind: DataType) -> Result<Value> {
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
        // MariaDB's driver would end a text at its first NUL, but leaves its bytes alone.
        if is_text && is_mysql(self.engine) {
            let text = |bytes| {
                String::from_utf8(bytes).with_context(|| {
                    cause!(
                        "odbc-not-utf8",
                        "a text is not UTF-8; leave the driver's CHARSET unset"
                    )
                })
            };
            return match value(row, number, Varbinary { length: None })? {
                Value::Bytes(bytes) => text(bytes).map(Value::Text),
                null => Ok(null),
            };
        }
        value(row, number, kind)
    }

    fn bind(
        &self,
        Statement { sql, parameters }: Statement,
    ) -> Result<(String, Vec<Box<dyn InputParameter>>)> {
        if let Some(sign) = sql
            .chars()
            .find(|sign| is_mysql(self.engine) && is_misread(*sign))
        {
            bail!(cause!(
                "odbc-misreads-name",
                "MariaDB's ODBC driver misreads {sign} in a name; use a mysql:// URL",
                sign
            ));
        }
        let (sql, order) = match self.engine.name() {
            "postgres" if !parameters.is_empty() => unnumbered(&sql),
            _ => (sql, (0..parameters.len()).collect()),
        };
        Ok((
            sql,
            order
                .into_iter()
                .filter_map(|place| parameters.get(place))
                .map(|one| parameter(self.engine, one))
                .collect(),
        ))
    }
}

/// MariaDB's driver looks for the start of a surrogate pair in the wrong byte of UTF-16, and then reads past the text's end.
fn is_misread(sign: char) -> bool {
    sign.encode_utf16(&mut [0; 2])
        .iter()
        .any(|unit| unit & 0xFC == 0xD8)
}

fn is_mysql(engine: &dyn Engine) -> bool {
    [MySql::Maria.name(), MySql::Oracle.name()].contains(&engine.name())
}

/// Puts `?` for each `$1` outside quotes, and returns the place of each one's parameter.
fn unnumbered(sql: &str) -> (String, Vec<usize>) {
    let (mut plain, mut order, mut quote, mut signs) =
        (String::new(), Vec::new(), None, sql.chars().peekable());
    while let Some(sign) = signs.next() {
        if sign == '$' && quote.is_none() {
            let digits =
                String::from_iter(std::iter::from_fn(|| signs.next_if(char::is_ascii_digit)));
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
            None => Some(sign).filter(|sign| matches!(sign, '"' | '\'')),
            open => open.filter(|open| *open != sign),
        };
        plain.push(sign);
    }
    (plain, order)
}

fn parameter(engine: &dyn Engine, parameter: &Parameter) -> Box<dyn InputParameter> {
    let text = |text: &str| Box::new(VarWCharBox::from_str_slice(text));
    match parameter {
        Parameter::One(Value::Null) => Box::new(VarWCharBox::null()),
        Parameter::One(Value::Bool(truth)) => Box::new(i64::from(*truth)),
        Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(*number) => {
            Box::new(number)
        }
        Parameter::One(Value::Float(number)) => Box::new(*number),
        Parameter::One(Value::Bytes(bytes)) => {
            let length = bytes.len().max(1).try_into().ok();
            let kind = if bytes.len() > SHORT {
                DataType::LongVarbinary { length }
            } else {
                DataType::Varbinary { length }
            };
            Box::new(WithDataType::new(
                VarBinaryBox::from_vec(bytes.clone()),
                kind,
            ))
        }
        // See `is_misread`.
        Parameter::One(Value::Text(text)) if is_mysql(engine) => {
            Box::new(VarCharBox::from_string(text.clone()))
        }
        // As a long text it would be an `ntext`, which some collations refuse.
        Parameter::One(Value::Text(long))
            if long.len() > SHORT && engine.name() == SqlServer.name() =>
        {
            Box::new(WithDataType::new(
                *text(long),
                DataType::WVarchar { length: None },
            ))
        }
        Parameter::One(other) => text(&other.to_string()),
        Parameter::Texts(all, places) => {
            let quoted =
                |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items = places.iter().map(|place| {
                place
                    .clone()
                    .map_or("NULL".into(), |place| quoted(&all[place]))
            });
            text(&format!("{{{}}}", super::list(items, ",")))
        }
    }
}

fn value(row: &mut CursorRow, number: u16, kind: DataType) -> Result<Value> {
    let read = match kind {
        // By way of its shortest decimal, so that 0.1 stays 0.1.
        DataType::Real => {
            let mut float = Nullable::<f32>::null();
            row.get_data(number, &mut float).map_err(plainly)?;
            float.into_opt().map(|float| match float.is_finite() {
                true => Value::Text(format!("{float:e}")),
                false => Value::Float(float.into()),
            })
        }
        DataType::Double | DataType::Float { .. } => {
            let mut float = Nullable::<f64>::null();
            row.get_data(number, &mut float).map_err(plainly)?;
            float.into_opt().map(Value::Float)
        }
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => {
            let mut bytes = Vec::new();
            row.get_binary(number, &mut bytes)
                .map_err(plainly)?
                .then_some(Value::Bytes(bytes))
        }
        _ => {
            let mut units = Vec::new();
            let is_there = row.get_wide_text(number, &mut units).map_err(plainly)?;
            is_there
                .then(|| String::from_utf16(&units).map(Value::Text))
                .transpose()?
        }
    };
    Ok(read.unwrap_or(Value::Null))
}

fn plainly(error: odbc_api::Error) -> anyhow::Error {
    let odbc_api::Error::Diagnostics { record, .. } = error else {
        return error.into();
    };
    let said = String::from_utf16_lossy(&record.message);
    // Each layer puts its name in front, in brackets.
    let bare = std::iter::successors(Some(said.as_str()), |rest| {
        Some(rest.strip_prefix('[')?.split_once(']')?.1)
    })
    .last();
    let words = bare
        .unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default()
        .trim_matches([' ', ';'])
        .to_owned();
    if said.contains("Driver Manager") {
        return anyhow!(cause!(
            "odbc-no-driver",
            "{said}; `odbcinst -q -d` and `-q -s` list the drivers and DSNs",
            said = words
        ));
    }
    let state = record.state.as_str();
    let code = match record.native_error {
        number if said.contains("ORA-") => Code::Oracle(number, state),
        number if said.contains("SQL Server") => Code::SqlServer(number, state),
        // PostgreSQL's driver has only small numbers.
        number @ 1000.. => Code::MySql(number, state),
        _ => Code::SqlState(state),
    };
    classified(code, words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_parameters_lose_their_numbers() {
        let (sql, order) = unnumbered(r#"SELECT "a$1""'" || '$2"', $12::text, $1, $12"#);
        assert_eq!(
            (sql.as_str(), order),
            (
                r#"SELECT "a$1""'" || '$2"', ?::text, ?, ?"#,
                vec![11, 0, 11]
            )
        );
    }
}
