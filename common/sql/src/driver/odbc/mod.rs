//! A connection through an ODBC driver, to whichever database is behind it.
//!
//! ODBC calls block, so each connection has a thread of its own. [`OdbcSession`] sends tasks to
//! that thread, where they run on the [`OdbcConnection`]. [`values`] converts parameters and
//! columns, and [`error`] classifies what goes wrong.

mod connection;
mod error;
mod values;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use towpath_wire::{Cause, cause};

use self::connection::OdbcConnection;
use super::session::DriverSession;
use crate::dialect::{Dialect, Statement};
use crate::value::Row;

/// Work for a connection's thread.
type OdbcTask = Box<dyn FnOnce(&mut OdbcConnection) + Send>;

/// The asynchronous side of a connection. When it is dropped, the thread closes the connection.
struct OdbcSession(mpsc::UnboundedSender<OdbcTask>);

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

fn thread_stopped() -> Cause {
    cause!("odbc-stopped", "the ODBC driver has stopped")
}
