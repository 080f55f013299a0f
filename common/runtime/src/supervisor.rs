//! `towpath run --supervise`: a parent process that starts the node again when it ends or hangs.
//!
//! [`supervise`] is the parent's side, and [`report_liveness`] the node's. The node reports in the
//! same way when systemd supervises it.

use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use towpath_platform::signals::{ReloadSignal, StopSignal};
use towpath_platform::supervision::{
    self, NotifySocket, ProcessEnd, Reaper, ServiceState, SupervisedChild,
};
use towpath_wire::Epoch;

use crate::backoff::Backoff;
use crate::time::{Instant, sleep, sleep_until};

const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
/// A start may have to migrate a large state.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// This variable is set for a node whose parent is this supervisor.
const SUPERVISED: &str = "TOWPATH_SUPERVISED";
/// This variable tells a restarted node how the one before it ended.
const RESTARTED: &str = "TOWPATH_RESTARTED";

/// Reports that the node is ready, and then that it is alive, for as long as `probe` keeps returning.
pub async fn report_liveness<F: Future<Output = ()>>(probe: impl Fn() -> F) {
    if std::env::var_os(SUPERVISED).is_some() {
        supervision::stop_with_parent();
    }
    if let Ok(how) = std::env::var(RESTARTED) {
        tracing::warn!("the node was started again, after it ended {how}");
    }
    report(ServiceState::Ready);
    while let Some(interval) = liveness_interval() {
        probe().await;
        report(ServiceState::Alive);
        sleep(interval).await;
    }
}

/// Tells the supervisor of this process, if it has one, that the process is about to end.
pub fn report_stopping() {
    report(ServiceState::Stopping);
}

fn report(state: ServiceState) {
    if let Err(error) = supervision::notify_supervisor(state) {
        tracing::debug!("the supervisor cannot be reached: {error}");
    }
}

fn liveness_interval() -> Option<Duration> {
    let timeout = supervision::watchdog_timeout()?;
    Some((timeout / 4).max(Duration::from_millis(10)))
}

/// Runs `node` until a stop signal comes. Returns false if the node exited before it was ever ready,
/// since that needs a person and not a restart.
pub async fn supervise(mut node: Command, hang_after: Duration) -> Result<bool> {
    let mut supervisor = Supervisor::new(&mut node, hang_after)?;
    let mut backoff = Backoff::new(FIRST_RESTART_DELAY, MAX_RESTART_DELAY);
    loop {
        let child = SupervisedChild::spawn(&mut node).context("cannot start the node")?;
        let began = Instant::now();
        let end = supervisor.watch(Some(child), began + START_TIMEOUT).await;
        let Some(end) = end.filter(|_| !supervisor.is_stopping) else {
            return Ok(true);
        };
        if !supervisor.has_been_ready && matches!(end, ProcessEnd::Exited(_)) {
            return Ok(false);
        }
        if began.elapsed() > MAX_RESTART_DELAY {
            backoff.reset();
        }
        let delay = backoff.next_delay();
        tracing::warn!(
            "the node ended {end}; it starts again in {:.1} s",
            delay.as_secs_f32()
        );
        node.env(RESTARTED, end.to_string());
        supervisor.watch(None, Instant::now() + delay).await;
        if supervisor.is_stopping {
            return Ok(true);
        }
    }
}

struct Supervisor {
    reports: NotifySocket,
    reaper: Reaper,
    stop: StopSignal,
    reload: ReloadSignal,
    hang_after: Duration,
    /// Whether the node has become ready at any of its starts.
    has_been_ready: bool,
    is_stopping: bool,
}

impl Supervisor {
    fn new(node: &mut Command, hang_after: Duration) -> io::Result<Self> {
        node.env(SUPERVISED, "1");
        let socket_name = format!("towpath-{}", Epoch::random());
        Ok(Self {
            reports: NotifySocket::bind(&socket_name, node, hang_after)?,
            reaper: Reaper::start()?,
            stop: StopSignal::listen()?,
            reload: ReloadSignal::listen()?,
            hang_after,
            has_been_ready: false,
            is_stopping: false,
        })
    }

    /// Passes signals on until the node has ended, and kills it if it is silent past `deadline`.
    /// Without a node, this waits for the deadline or a stop signal, and returns `None`.
    async fn watch(
        &mut self,
        node: Option<SupervisedChild>,
        mut deadline: Instant,
    ) -> Option<ProcessEnd> {
        let mut is_ready = false;
        // The supervisor may itself be watched by systemd.
        let mut own_report_at = Instant::now();
        loop {
            tokio::select! {
                // If this process was suspended too, the node's report must be read before the
                // deadline is judged.
                biased;
                Ok(()) = self.reports.received() => if node.is_some() && !self.is_stopping {
                    deadline = Instant::now() + self.hang_after;
                    is_ready = true;
                    if !self.has_been_ready {
                        self.has_been_ready = true;
                        report(ServiceState::Ready);
                    }
                },
                () = self.stop.received() => {
                    self.is_stopping = true;
                    deadline = Instant::now() + STOP_TIMEOUT;
                    report_stopping();
                    node?.request_stop();
                }
                // The signal would kill a node that is still starting, and that node is about to
                // read the config anyway.
                () = self.reload.received() => if is_ready {
                    node?.request_reload();
                },
                end = self.reaper.wait_for(node) => return Some(end),
                () = sleep_until(own_report_at) => {
                    report(ServiceState::Alive);
                    own_report_at = Instant::now() + liveness_interval().unwrap_or(MAX_RESTART_DELAY);
                }
                () = sleep_until(deadline) => {
                    node?.kill();
                    tracing::error!("the node shows no sign of life, and is killed");
                    deadline = Instant::now() + START_TIMEOUT;
                }
            }
        }
    }
}
