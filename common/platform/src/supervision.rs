//! Both ends of systemd's notify protocol, and the control of a supervised child.
//!
//! A node reports its state in the same way to systemd and to `towpath run --supervise`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, io};

use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::net::UnixDatagram;
use tokio::signal::unix::{SignalKind, signal};

/// What a process tells its supervisor.
#[derive(Debug, Clone, Copy)]
pub enum ServiceState {
    Ready,
    /// The process does not hang.
    Alive,
    Stopping,
}

/// Reports to whoever supervises this process. Without a supervisor, it does nothing.
pub fn notify_supervisor(state: ServiceState) -> io::Result<()> {
    let Ok(socket) = env::var("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match socket.strip_prefix('@') {
        Some(name) => net::SocketAddr::from_abstract_name(name)?,
        None => net::SocketAddr::from_pathname(&socket)?,
    };
    let message = match state {
        ServiceState::Ready => "READY=1",
        ServiceState::Alive => "WATCHDOG=1",
        ServiceState::Stopping => "STOPPING=1",
    };
    let sender = net::UnixDatagram::unbound()?;
    // A supervisor that does not read its socket must not block the caller's thread.
    sender.set_nonblocking(true)?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}

/// How long the supervisor waits for [`ServiceState::Alive`], if it expects that at all.
pub fn watchdog_timeout() -> Option<Duration> {
    let microseconds = env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    Some(Duration::from_micros(microseconds))
}

/// Makes the system send this process a stop signal when its parent ends.
pub fn stop_with_parent() {
    let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
}

/// The supervisor's end of the notify protocol.
pub struct NotifySocket(UnixDatagram);

impl NotifySocket {
    /// Opens a socket under a `name` that is unique on this machine, and makes `child` report to it.
    pub fn bind(name: &str, child: &mut Command, watchdog_timeout: Duration) -> io::Result<Self> {
        let socket = net::UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
        socket.set_nonblocking(true)?;
        child.env("NOTIFY_SOCKET", format!("@{name}"));
        child.env("WATCHDOG_USEC", watchdog_timeout.as_micros().to_string());
        child.env_remove("WATCHDOG_PID");
        UnixDatagram::from_std(socket).map(Self)
    }

    /// Waits for any report.
    pub async fn received(&self) -> io::Result<()> {
        self.0.recv(&mut [0; 256]).await.map(drop)
    }
}

/// A child process that a [`Reaper`] waits for.
#[derive(Debug, Clone, Copy)]
pub struct SupervisedChild(Pid);

impl SupervisedChild {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self(Pid::from_child(&command.spawn()?)))
    }

    pub fn request_stop(self) {
        let _ = process::kill_process(self.0, Signal::TERM);
    }

    pub fn request_reload(self) {
        let _ = process::kill_process(self.0, Signal::HUP);
    }

    pub fn kill(self) {
        let _ = process::kill_process(self.0, Signal::KILL);
    }
}

/// How a process has ended. The text completes the words "it ended".
#[derive(Debug, Clone, Copy)]
pub enum ProcessEnd {
    Exited(i32),
    Signalled(i32),
}

impl fmt::Display for ProcessEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "with status {status}"),
            Self::Signalled(signal) => write!(f, "by signal {signal}"),
        }
    }
}

/// Reaps the children of this process, and the orphans that a killed child leaves behind.
pub struct Reaper(tokio::signal::unix::Signal);

impl Reaper {
    pub fn start() -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        signal(SignalKind::child()).map(Self)
    }

    /// Reaps until `child` has ended. Without a child, it reaps until it is cancelled.
    pub async fn wait_for(&mut self, child: Option<SupervisedChild>) -> ProcessEnd {
        loop {
            self.0.recv().await;
            let mut end = None;
            while let Ok(Some((id, status))) = process::wait(WaitOptions::NOHANG) {
                if child.is_some_and(|child| child.0 == id) {
                    end = Some(match status.terminating_signal() {
                        Some(signal) => ProcessEnd::Signalled(signal),
                        None => ProcessEnd::Exited(status.exit_status().unwrap_or_default()),
                    });
                }
            }
            if let Some(end) = end {
                return end;
            }
        }
    }
}
