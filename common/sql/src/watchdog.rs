//! Deadlines for calls to a database, and noticing one that has long had no answer.
//!
//! A query may take any time while rows come. Only silence counts.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use futures_util::{
    StreamExt, TryStreamExt,
    future::poll_immediate,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, timeout_at};

use crate::{
    database::AboutARow,
    engine::{Session, Statement},
    value::Row,
};

/// How long a server lets a statement wait for a lock. The server must end that wait itself, as it would not notice
/// that the client has given up, and such connections would pile up.
pub(crate) const LOCK_TIMEOUT_SECONDS: u64 = 30;
/// A call counts as stalled after this much silence. It is a little less than the lock timeout, whose error is a stall too.
const STALLED_AFTER: Duration = Duration::from_secs(LOCK_TIMEOUT_SECONDS - 2);
/// The deadline of work that is tried again. It doubles each time that it is missed, so a slow query gets through in the end.
const FIRST_DEADLINE: Duration = Duration::from_secs(120);
/// The deadline of work that is tried only once, and the longest of all.
const LONGEST_DEADLINE: Duration = Duration::from_secs(2 * 3600);
/// A deadline that has not been missed for this long is the first one again.
const RESET_AFTER: Duration = Duration::from_secs(86_400);

/// The context of an error that came after a stall. Such an error is not the quick failure of an old connection.
#[derive(Debug, thiserror::Error)]
#[error("the database has not answered for over {} s; look for a lock on its tables, and check the link to it", STALLED_AFTER.as_secs())]
pub struct Stalled;

/// Watches the calls of one share or subscription, over all its connections.
#[derive(Clone)]
pub struct Watchdog(Arc<Inner>);

struct Inner {
    stalled_after: Duration,
    first_deadline: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stalled_calls: usize,
    last_miss: Option<Miss>,
}

struct Miss {
    at: Instant,
    deadline: Duration,
}

/// Counts a call as stalled while it exists.
struct StalledCall<'a>(&'a Watchdog);

impl Default for Watchdog {
    fn default() -> Self {
        Self::new(STALLED_AFTER, FIRST_DEADLINE)
    }
}

impl Watchdog {
    fn new(stalled_after: Duration, first_deadline: Duration) -> Self {
        Self(Arc::new(Inner { stalled_after, first_deadline, state: Mutex::default() }))
    }

    pub(crate) fn for_one_try() -> Self {
        Self::new(STALLED_AFTER, LONGEST_DEADLINE)
    }

    /// Says so while a call is stalled.
    pub fn stall(&self) -> Option<String> {
        (self.state().stalled_calls > 0).then(|| Stalled.to_string())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deadline(&self) -> Duration {
        let state = self.state();
        let recent = state.last_miss.as_ref().filter(|miss| miss.at.elapsed() < RESET_AFTER);
        recent.map_or(self.0.first_deadline, |miss| LONGEST_DEADLINE.min(miss.deadline * 2))
    }

    /// Sets `is_abandoned` if the deadline is missed. The connection is in the middle of an exchange then.
    async fn wait<T>(&self, is_abandoned: &mut bool, call: impl Future<Output = Result<T>>) -> Result<T> {
        ensure!(!*is_abandoned, Stalled);
        let mut call = pin!(call);
        // Most rows have arrived already, and need no timer.
        if let Some(outcome) = poll_immediate(&mut call).await {
            return outcome;
        }
        let began = Instant::now();
        if let Ok(outcome) = timeout_at(began + self.0.stalled_after, &mut call).await {
            return outcome;
        }
        let _stalled = StalledCall::new(self);
        let deadline = self.deadline();
        let outcome = timeout_at(began + deadline, call).await.unwrap_or_else(|_| {
            *is_abandoned = true;
            self.state().last_miss = Some(Miss { at: Instant::now(), deadline });
            Err(anyhow!("the connection was given up"))
        });
        outcome.map_err(|error| if error.is::<AboutARow>() { error } else { error.context(Stalled) })
    }
}

impl<'a> StalledCall<'a> {
    fn new(watchdog: &'a Watchdog) -> Self {
        watchdog.state().stalled_calls += 1;
        Self(watchdog)
    }
}

impl Drop for StalledCall<'_> {
    fn drop(&mut self) {
        self.0.state().stalled_calls -= 1;
    }
}

/// A [`Session`] whose every call is watched.
pub(crate) struct WatchedSession {
    session: Box<dyn Session>,
    pub(crate) watchdog: Watchdog,
    is_abandoned: bool,
}

impl WatchedSession {
    pub(crate) fn new(session: Box<dyn Session>) -> Self {
        Self { session, watchdog: Watchdog::for_one_try(), is_abandoned: false }
    }

    pub(crate) fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        let watchdog = &self.watchdog;
        let start = (self.session.query(statement), &mut self.is_abandoned);
        let rows = stream::try_unfold(start, move |(mut rows, is_abandoned)| async move {
            let row = watchdog.wait(is_abandoned, rows.try_next()).await?;
            Ok(row.map(|row| (row, (rows, is_abandoned))))
        });
        rows.boxed()
    }

    pub(crate) async fn execute(&mut self, statement: Statement) -> Result<u64> {
        self.watchdog.wait(&mut self.is_abandoned, self.session.execute(statement)).await
    }

    pub(crate) async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        self.watchdog.wait(&mut self.is_abandoned, self.session.execute_all(statements)).await
    }

    pub(crate) fn most_bytes(&self) -> usize {
        self.session.most_bytes()
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.is_abandoned || self.session.is_stale()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_call_is_shown_and_given_up_and_the_next_try_may_take_longer() {
        let deadline = Duration::from_millis(20);
        let watchdog = Watchdog::new(Duration::from_millis(1), deadline);
        let mut is_abandoned = false;
        let mut was_shown = false;
        let silent = std::future::poll_fn(|_| {
            was_shown |= watchdog.stall().is_some();
            std::task::Poll::<Result<()>>::Pending
        });
        assert!(watchdog.wait(&mut is_abandoned, silent).await.unwrap_err().is::<Stalled>());
        assert!(was_shown && watchdog.stall().is_none());
        assert_eq!(watchdog.deadline(), deadline * 2);
        assert!(
            watchdog.wait(&mut is_abandoned, async { Ok(()) }).await.is_err(),
            "the connection is unusable"
        );
    }
}
