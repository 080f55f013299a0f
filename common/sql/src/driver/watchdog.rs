//! Deadlines for calls to a database, and reports of calls that have long had no answer.
//!
//! A query may take any time while its rows keep coming. Only silence counts. A silent call is
//! first shown as stalled, and is given up at its deadline. It ends earlier if the server says that
//! it is not working on it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::poll_immediate;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use towpath_runtime::time::{Instant, sleep, timeout_at};
use towpath_runtime::{Backoff, lock};
use towpath_wire::{Cause, cause};

use super::liveness::LivenessProbe;
use super::session::DriverSession;
use crate::dialect::{LOCK_TIMEOUT_SECONDS, Statement};
use crate::error::RowError;
use crate::value::Row;

/// A call counts as stalled after this much silence. That is a little less than the lock timeout,
/// so that a lock timeout counts as a stall too.
const STALL_TIMEOUT: Duration = Duration::from_secs(LOCK_TIMEOUT_SECONDS - 2);
/// The deadline for work that is tried again. It doubles each time that it is missed, so a slow
/// query succeeds in the end.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The longest deadline, and the one for work that is tried only once.
const MAX_CALL_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// When no deadline was missed for this long, the first one applies again.
const TIMEOUT_RESET_DELAY: Duration = Duration::from_secs(86_400);

/// After this much silence, the server is asked whether it is still working on the call.
const PROBE_DELAY: Duration = Duration::from_secs(8);
const PROBE_BACKOFF: Backoff = Backoff::new(PROBE_DELAY, Duration::from_secs(8192));
/// The server knows nothing of a statement that is still on its way. So the probe also waits as
/// long as a link of this speed would need to send the statement.
const SLOW_BYTES_PER_SECOND: u64 = 50_000;

/// Watches the calls of one share or subscription, over all its connections. Clones share their
/// state.
#[derive(Clone)]
pub struct Watchdog(Arc<WatchdogShared>);

/// The context of an error that came after a stall. It tells such an error from the quick failure
/// of an old connection.
#[derive(Debug, thiserror::Error)]
#[error("{}", cause!("database-stalled", "the database has not answered for over {seconds} s; look for a lock on its tables, and check the link to it", seconds = STALL_TIMEOUT.as_secs()))]
pub struct DatabaseStalled;

struct WatchdogShared {
    stalled_after: Duration,
    deadlines: Backoff,
    state: Mutex<WatchdogState>,
}

#[derive(Default)]
struct WatchdogState {
    stalled_calls: usize,
    last_miss: Option<MissedDeadline>,
    /// When a connection was last found lost, and how many were lost in a row.
    last_loss: Option<(Instant, u32)>,
}

/// What the watchdog knows of one connection.
#[derive(Default)]
struct ConnectionHealth {
    /// A call was given up in the middle of an exchange, so the connection cannot be used again.
    is_abandoned: bool,
    liveness: Option<LivenessProbe>,
}

/// When a call was last given up.
struct MissedDeadline {
    at: Instant,
    /// How many deadlines were missed in a row. Calls that miss the same one count once.
    misses: u32,
}

/// A guard that counts one call as stalled for as long as it exists.
struct StalledCall<'a>(&'a Watchdog);

impl Default for Watchdog {
    fn default() -> Self {
        Self::new(STALL_TIMEOUT, FIRST_CALL_TIMEOUT)
    }
}

impl Watchdog {
    fn new(stalled_after: Duration, first_deadline: Duration) -> Self {
        Self(Arc::new(WatchdogShared {
            stalled_after,
            deadlines: Backoff::new(first_deadline, MAX_CALL_TIMEOUT),
            state: Mutex::default(),
        }))
    }

    /// A watchdog for work that nobody tries again, which therefore gets the longest deadline.
    pub fn for_single_attempt() -> Self {
        Self::new(STALL_TIMEOUT, MAX_CALL_TIMEOUT)
    }

    /// The cause to show while some call is stalled.
    pub fn stall(&self) -> Option<Cause> {
        (self.state().stalled_calls > 0).then(|| Cause::from_display(&DatabaseStalled))
    }

    fn state(&self) -> MutexGuard<'_, WatchdogState> {
        lock(&self.0.state)
    }

    /// How many deadlines were missed in a row, unless the last miss was long ago.
    fn recent_misses(&self) -> u32 {
        self.state()
            .last_miss
            .as_ref()
            .filter(|miss| miss.at.elapsed() < TIMEOUT_RESET_DELAY)
            .map_or(0, |miss| miss.misses)
    }

    /// How many connections were lost one right after the other, up to now.
    fn consecutive_losses(&self) -> u32 {
        let is_recent =
            |(at, losses): &(Instant, u32)| at.elapsed() < probe_delay(*losses) + PROBE_DELAY * 8;
        self.state()
            .last_loss
            .filter(is_recent)
            .map_or(0, |(_, losses)| losses)
    }

    /// Waits for a call, until its deadline or until its connection is found lost. `bytes` is the
    /// size of its statement.
    async fn wait<T>(
        &self,
        health: &mut ConnectionHealth,
        bytes: usize,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        ensure!(!health.is_abandoned, DatabaseStalled);
        let mut call = pin!(call);
        // Most rows of a query have arrived already, and need no timer.
        if let Some(outcome) = poll_immediate(&mut call).await {
            return outcome;
        }
        let losses = self.consecutive_losses();
        let lost = async {
            let sending_time = Duration::from_secs(bytes as u64 / SLOW_BYTES_PER_SECOND);
            sleep(probe_delay(losses) + sending_time).await;
            match &health.liveness {
                Some(liveness) => Box::pin(liveness.wait_until_lost()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            outcome = self.until_deadline(&mut health.is_abandoned, call) => return outcome,
            () = lost => {}
        }
        health.is_abandoned = true;
        self.state().last_loss = Some((Instant::now(), losses + 1));
        tracing::warn!("a connection to a database has gone silent, and is made again");
        Err(anyhow!(cause!(
            "database-connection-silent",
            "the connection has gone silent; check the firewalls and proxies on the way to the database"
        )))
    }

    /// Waits for a call, counts it as stalled while it is slow, and gives it up at the deadline.
    async fn until_deadline<T>(
        &self,
        is_abandoned: &mut bool,
        mut call: impl Future<Output = Result<T>> + Unpin,
    ) -> Result<T> {
        let began = Instant::now();
        if let Ok(outcome) = timeout_at(began + self.0.stalled_after, &mut call).await {
            return outcome;
        }
        let _stalled = StalledCall::new(self);
        let misses = self.recent_misses();
        let deadline = self.0.deadlines.delay_after(misses);
        let outcome = match timeout_at(began + deadline, call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                *is_abandoned = true;
                self.state().last_miss = Some(MissedDeadline {
                    at: Instant::now(),
                    misses: misses + 1,
                });
                Err(anyhow!(cause!(
                    "database-connection-given-up",
                    "the connection was given up"
                )))
            }
        };
        outcome.map_err(|error| {
            if error.is::<RowError>() {
                error
            } else {
                error.context(DatabaseStalled)
            }
        })
    }
}

/// How long to wait before probing. A huge row on a slow link looks like a lost answer every time,
/// so the delay doubles from the third loss in a row.
fn probe_delay(losses: u32) -> Duration {
    PROBE_BACKOFF.delay_after(losses.saturating_sub(2))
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

/// A [`DriverSession`] whose calls are all watched.
pub(crate) struct WatchedSession {
    session: Box<dyn DriverSession>,
    pub(crate) watchdog: Watchdog,
    health: ConnectionHealth,
}

impl WatchedSession {
    pub(crate) fn new(session: Box<dyn DriverSession>, liveness: Option<LivenessProbe>) -> Self {
        Self {
            session,
            watchdog: Watchdog::for_single_attempt(),
            health: ConnectionHealth {
                is_abandoned: false,
                liveness,
            },
        }
    }

    pub(crate) fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        let watchdog = &self.watchdog;
        let bytes = statement.parameter_bytes();
        let start = (self.session.query(statement), &mut self.health);
        let rows = stream::try_unfold(start, move |(mut rows, health)| async move {
            let row = watchdog.wait(health, bytes, rows.try_next()).await?;
            Ok(row.map(|row| (row, (rows, health))))
        });
        rows.boxed()
    }

    pub(crate) async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let bytes = statement.parameter_bytes();
        let call = self.session.execute(statement);
        self.watchdog.wait(&mut self.health, bytes, call).await
    }

    pub(crate) async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        let call = self.session.execute_all(statements);
        self.watchdog.wait(&mut self.health, 0, call).await
    }

    pub(crate) fn max_statement_bytes(&self) -> usize {
        self.session.max_statement_bytes()
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.health.is_abandoned || self.session.is_stale()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_call_is_shown_and_given_up_and_the_next_try_may_take_longer() {
        let deadline = Duration::from_millis(20);
        let watchdog = Watchdog::new(Duration::from_millis(1), deadline);
        let mut health = ConnectionHealth::default();
        let mut was_shown = false;
        let silent = std::future::poll_fn(|_| {
            was_shown |= watchdog.stall().is_some();
            std::task::Poll::<Result<()>>::Pending
        });
        assert!(
            watchdog
                .wait(&mut health, 0, silent)
                .await
                .unwrap_err()
                .is::<DatabaseStalled>()
        );
        assert!(was_shown && watchdog.stall().is_none());
        let slow = async {
            sleep(deadline * 3 / 2).await;
            Ok(())
        };
        let mut new_connection = ConnectionHealth::default();
        assert!(watchdog.wait(&mut new_connection, 0, slow).await.is_ok());
        assert!(
            watchdog
                .wait(&mut health, 0, async { Ok(()) })
                .await
                .is_err(),
            "the connection is unusable"
        );
    }
}
