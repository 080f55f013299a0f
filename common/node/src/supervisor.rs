//! `run --supervise`: a parent that starts the node again when it ends or hangs.
//!
//! The node speaks systemd's notify protocol, to systemd or to this parent alike.

use std::{
    os::{linux::net::SocketAddrExt, unix::net},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process};
use tokio::{
    net::UnixDatagram,
    signal::unix::{self, SignalKind, signal},
    time::{Instant, interval, sleep, sleep_until},
};
use towpath_store::Store;
use towpath_wire::Backoff;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For a start, which may have to bring a large state up to date, and for a stop.
const TO_START: Duration = Duration::from_secs(600);
const TO_STOP: Duration = Duration::from_secs(15);
/// Set for a node whose parent is this supervisor.
const SUPERVISED: &str = "TOWPATH_SUPERVISED";
/// For a node that was started again: how the one before it ended.
const RESTARTED: &str = "TOWPATH_RESTARTED";

const READY: &str = "READY=1";
const ALIVE: &str = "WATCHDOG=1";
pub(crate) const STOPPING: &str = "STOPPING=1";

/// Tells whoever supervises this process, if anyone does.
pub(crate) fn tell(state: &str) {
    let Ok(socket) = std::env::var("NOTIFY_SOCKET") else {
        return;
    };
    let address = match socket.strip_prefix('@') {
        Some(name) => net::SocketAddr::from_abstract_name(name),
        None => net::SocketAddr::from_pathname(&socket),
    };
    let sent = net::UnixDatagram::unbound().and_then(|sender| {
        sender.set_nonblocking(true)?;
        sender.send_to_addr(state.as_bytes(), &address?)
    });
    if let Err(error) = sent {
        tracing::debug!("the supervisor cannot be reached: {error}");
    }
}

fn ping_every() -> Option<Duration> {
    let micros: u64 = std::env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    Some(Duration::from_micros(micros / 4).max(Duration::from_millis(10)))
}

/// The node's side. It shows life for as long as its tasks run and its state answers.
pub(crate) async fn show_life(store: Store) {
    if std::env::var_os(SUPERVISED).is_some() {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    }
    if let Ok(how) = std::env::var(RESTARTED) {
        tracing::warn!("the node was started again, after it ended {how}");
    }
    tell(READY);
    while let Some(pause) = ping_every() {
        // An error is an answer too: a restart would not mend a full disk.
        let _ = store.wait_for_commits().await;
        tell(ALIVE);
        sleep(pause).await;
    }
}

struct Supervisor {
    socket: UnixDatagram,
    /// Of SIGTERM, SIGINT, SIGHUP and SIGCHLD.
    signals: [unix::Signal; 4],
    hang_after: Duration,
    has_run: bool,
    is_stopping: bool,
}

/// Runs `node` until SIGTERM or SIGINT. Returns false if it never came up: that needs a person.
pub async fn supervise(mut node: Command, hang_after: Duration) -> Result<bool> {
    let name = format!("towpath-{}", towpath_wire::Epoch::random());
    let socket = net::UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(&name)?)?;
    socket.set_nonblocking(true)?;
    // What a killed node leaves behind becomes ours to reap.
    rustix::process::set_child_subreaper(Some(getpid()))?;
    node.env("NOTIFY_SOCKET", format!("@{name}"))
        .env("WATCHDOG_USEC", hang_after.as_micros().to_string());
    node.env(SUPERVISED, "1").env_remove("WATCHDOG_PID");
    let [terminate, interrupt, hangup, child] = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::child(),
    ]
    .map(signal);
    let mut supervisor = Supervisor {
        socket: UnixDatagram::from_std(socket)?,
        signals: [terminate?, interrupt?, hangup?, child?],
        hang_after,
        has_run: false,
        is_stopping: false,
    };
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        let (pid, since) = (
            Pid::from_child(&node.spawn().context("cannot start the node")?),
            Instant::now(),
        );
        let ended = supervisor.attend(Some(pid), since + TO_START).await;
        let code = ended.and_then(WaitStatus::exit_status);
        if supervisor.is_stopping || (!supervisor.has_run && code.is_some()) {
            return Ok(supervisor.is_stopping);
        }
        if since.elapsed() > LONGEST_PAUSE {
            backoff.reset();
        }
        let pause = backoff.next_delay();
        let how = match (code, ended.and_then(WaitStatus::terminating_signal)) {
            (_, Some(signal)) => format!("by signal {signal}"),
            (code, _) => format!("with status {}", code.unwrap_or_default()),
        };
        tracing::warn!(
            "the node ended {how}; it starts again in {:.1} s",
            pause.as_secs_f32()
        );
        node.env(RESTARTED, how);
        supervisor.attend(None, Instant::now() + pause).await;
        if supervisor.is_stopping {
            return Ok(true);
        }
    }
}

impl Supervisor {
    /// Passes signals on and reaps, until the node has ended. Without a node, until the deadline or a stop.
    async fn attend(&mut self, node: Option<Pid>, mut deadline: Instant) -> Option<WaitStatus> {
        let send = |signal| node.map(|node| kill_process(node, signal));
        let (mut said, mut pings) = ([0; 256], interval(ping_every().unwrap_or(LONGEST_PAUSE)));
        let mut is_up = false;
        loop {
            let [terminate, interrupt, hangup, child] = &mut self.signals;
            tokio::select! {
                // If this process was held up too, the node's word is waiting here.
                biased;
                Ok(_) = self.socket.recv(&mut said) => if node.is_some() && !self.is_stopping {
                    (deadline, is_up) = (Instant::now() + self.hang_after, true);
                    if !std::mem::replace(&mut self.has_run, true) {
                        tell(READY);
                    }
                },
                () = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                    (self.is_stopping, deadline) = (true, Instant::now() + TO_STOP);
                    tell(STOPPING);
                    let _ = send(Signal::TERM)?;
                }
                // A node that is still starting would die of it, and is about to read the file anyway.
                _ = hangup.recv() => if is_up {
                    send(Signal::HUP);
                },
                _ = child.recv() => if let Some(status) = reap(node) {
                    return Some(status);
                },
                _ = pings.tick() => tell(ALIVE),
                () = sleep_until(deadline) => {
                    let _ = send(Signal::KILL)?;
                    tracing::error!("the node shows no sign of life, and is killed");
                    deadline = Instant::now() + TO_START;
                }
            }
        }
    }
}

/// Reaps all that have ended. Returns the node's status if it is among them.
fn reap(node: Option<Pid>) -> Option<WaitStatus> {
    let ended = std::iter::from_fn(|| rustix::process::wait(WaitOptions::NOHANG).ok().flatten());
    ended
        .filter(|(pid, _)| Some(*pid) == node)
        .last()
        .map(|(_, status)| status)
}
