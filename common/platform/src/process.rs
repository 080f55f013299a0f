//! This process, its threads, and the process groups in which users' programs run.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// How many files this process may have open at once.
pub fn open_files_limit() -> u64 {
    process::getrlimit(Resource::Nofile)
        .current
        .unwrap_or(u64::MAX)
}

/// Raises [`open_files_limit`] as far as the system allows.
pub fn raise_open_files_limit() {
    let limit = process::getrlimit(Resource::Nofile);
    let current = limit.maximum.or(limit.current);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}

/// Whether the error says that a limit on open files, or on watchers of folders, is reached.
pub fn is_out_of_handles(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error())
}

/// Makes the system close a connection whose peer has taken no data for `timeout`.
pub fn set_send_timeout(connection: &TcpStream, timeout: Duration) -> io::Result<()> {
    SockRef::from(connection).set_tcp_user_timeout(Some(timeout))
}

/// Ends this process as a power cut would: no destructor runs, and nothing is flushed.
pub fn kill_self() {
    let _ = process::kill_process(process::getpid(), Signal::KILL);
}

/// Lets any thread see whether one particular thread has been running.
pub struct ThreadProbe {
    statistics: PathBuf,
}

/// A reading of a [`ThreadProbe`]. Two readings differ if the thread ran between them.
#[derive(PartialEq)]
pub struct ThreadActivity(Vec<u8>);

impl ThreadProbe {
    /// Probes the calling thread. Returns `None` where the system keeps no such statistics.
    pub fn current() -> Option<Self> {
        let thread = fs::read_link("/proc/thread-self").ok()?;
        let statistics = Path::new("/proc").join(thread).join("schedstat");
        Some(Self { statistics })
    }

    pub fn read(&self) -> Option<ThreadActivity> {
        fs::read(&self.statistics).ok().map(ThreadActivity)
    }
}

/// A program together with all the programs that it starts.
#[derive(Debug, Clone, Copy)]
pub struct ProcessGroup(Pid);

impl ProcessGroup {
    /// Starts `command` as the leader of a new group.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok((child, Self(leader.ok_or(io::ErrorKind::NotFound)?)))
    }

    pub fn kill(self) {
        let _ = process::kill_process_group(self.0, Signal::KILL);
    }
}

/// A running process, with the environment that it was started with.
pub struct ForeignProcess {
    pub id: i32,
    pub group: ProcessGroup,
    environment: Vec<u8>,
}

impl ForeignProcess {
    /// The processes outside this one's own group whose environment it may read. One that has ended
    /// and waits to be reaped has an empty environment.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(&entry))
    }

    fn read(entry: &fs::DirEntry) -> Option<Self> {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let group = process::getpgid(Some(Pid::from_raw(id)?)).ok()?;
        (group != process::getpgrp()).then_some(Self {
            id,
            group: ProcessGroup(group),
            environment,
        })
    }

    /// The value of an environment variable.
    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        let mut settings = self.environment.split(|&byte| byte == 0);
        settings.find_map(|setting| setting.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}
