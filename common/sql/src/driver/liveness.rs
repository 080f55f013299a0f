//! Tells a lost connection from a slow query, by asking the server on a second connection.

use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use towpath_runtime::time::{sleep, timeout};

use super::session::{DriverSession, OpenMode};
use crate::dialect::{Dialect, SessionQueries, with_text};
use crate::value::{Row, Value};

const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// Can find one connection in the server's list of sessions.
pub(crate) struct LivenessProbe {
    url: String,
    queries: SessionQueries,
    session_id: String,
}

impl LivenessProbe {
    /// A probe for this session. `None` if the database does not list its sessions.
    pub(crate) async fn for_session(
        url: &str,
        dialect: &dyn Dialect,
        session: &mut dyn DriverSession,
    ) -> Result<Option<Self>> {
        let Some(queries) = dialect.session_queries() else {
            return Ok(None);
        };
        let rows: Vec<Row> = session.query(queries.own_id.into()).try_collect().await?;
        let id = rows.concat().pop().filter(|id| *id != Value::Null);
        Ok(id.map(|id| Self {
            url: url.to_owned(),
            queries,
            session_id: id.to_string(),
        }))
    }

    /// Returns when the server has said twice in a row that the session is idle. Call this while a
    /// statement waits for its answer: the statement or the answer is then lost.
    ///
    /// The server's side of the session is ended, since it may hold locks.
    pub(crate) async fn wait_until_lost(&self) {
        let mut second = None;
        let mut was_idle = false;
        loop {
            let answer = timeout(PROBE_TIMEOUT, self.is_idle(&mut second)).await;
            let is_idle = matches!(answer, Ok(Ok(true)));
            if is_idle && was_idle {
                break;
            }
            was_idle = is_idle;
            sleep(PROBE_INTERVAL).await;
        }
        if let Some(mut second) = second {
            let _ = timeout(PROBE_TIMEOUT, self.terminate(&mut *second)).await;
        }
    }

    /// Asks whether the session is idle or gone. `slot` keeps the second connection between calls,
    /// unless that has failed.
    async fn is_idle(&self, slot: &mut Option<Box<dyn DriverSession>>) -> Result<bool> {
        let mut second = match slot.take() {
            Some(second) => second,
            None => super::connect(&self.url, OpenMode::Read).await?.1,
        };
        let busy: Vec<Row> = second
            .query(with_text(self.queries.is_busy, &self.session_id))
            .try_collect()
            .await?;
        *slot = Some(second);
        Ok(busy.is_empty())
    }

    /// Ends the session from the second connection.
    async fn terminate(&self, second: &mut dyn DriverSession) -> Result<()> {
        let statements: Vec<Row> = second
            .query(with_text(self.queries.terminate, &self.session_id))
            .try_collect()
            .await?;
        for statement in statements.concat() {
            second.execute(statement.to_string().into()).await?;
        }
        Ok(())
    }
}
