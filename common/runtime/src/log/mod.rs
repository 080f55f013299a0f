//! The node's log. Each line goes to a file, and warnings and errors are also queued for the monitor.
//!
//! [`NodeLog`] is a `tracing` layer. `files` writes and rotates the files, and [`search`] reads them.

mod files;
mod search;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use files::LogFiles;
pub use search::search;
use tokio::sync::Notify;
use towpath_config::Config;
use towpath_wire::log::{LogLine, Severity};
use towpath_wire::{Cause, Name};
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::mutex::lock;

/// Longer lines are cut.
const MAX_LINE_BYTES: usize = 4000;
/// While the broker is away, this many of the newest warnings are kept for the monitor.
const MAX_QUEUED_WARNINGS: usize = 1000;
const MAX_WARNINGS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct NodeLog(Arc<LogState>);

struct LogState {
    node: Name,
    /// The level from `TOWPATH_LOG`, which wins over the config's.
    fixed_level: Option<Severity>,
    level: Mutex<Severity>,
    files: Mutex<Option<LogFiles>>,
    warnings: Mutex<VecDeque<LogLine>>,
    warning_added: Notify,
    last_time: Mutex<DateTime<Utc>>,
}

impl NodeLog {
    /// The log writes no file before [`Self::configure`], since another node may still hold the
    /// state folder.
    pub fn new(config: &Config, fixed_level: Option<Severity>) -> Self {
        Self(Arc::new(LogState {
            node: config.node.clone(),
            fixed_level,
            level: Mutex::new(fixed_level.unwrap_or(config.log.level)),
            files: Mutex::default(),
            warnings: Mutex::default(),
            warning_added: Notify::new(),
            last_time: Mutex::default(),
        }))
    }

    /// Applies the `[log]` section, at the start and at each reload.
    pub fn configure(&self, config: &Config) {
        *lock(&self.0.level) = self.0.fixed_level.unwrap_or(config.log.level);
        *lock(&self.0.files) = Some(LogFiles::new(config.log.clone(), config.zone));
    }

    /// Starts a new file now.
    pub fn rotate(&self) -> io::Result<()> {
        lock(&self.0.files)
            .as_mut()
            .map_or(Ok(()), |files| files.rotate(Utc::now()))
    }

    /// Removes old files. A rotation does so too, but a quiet node may never rotate.
    pub fn trim(&self) -> io::Result<()> {
        lock(&self.0.files).as_ref().map_or(Ok(()), LogFiles::trim)
    }

    /// Why the last line could not be written, if so.
    pub fn problem(&self) -> Option<Cause> {
        lock(&self.0.files).as_ref()?.problem.clone()
    }

    pub fn folder(&self) -> Option<PathBuf> {
        Some(lock(&self.0.files).as_ref()?.settings.folder.clone())
    }

    /// Waits for warnings or errors, and takes the oldest of them from the queue.
    pub async fn next_warnings(&self) -> Vec<LogLine> {
        loop {
            let oldest = std::iter::from_fn(|| lock(&self.0.warnings).pop_front());
            let taken = Vec::from_iter(oldest.take(MAX_WARNINGS_AT_ONCE));
            if !taken.is_empty() {
                return taken;
            }
            self.0.warning_added.notified().await;
        }
    }

    fn queue_warning(&self, line: LogLine) {
        let mut warnings = lock(&self.0.warnings);
        if warnings.len() == MAX_QUEUED_WARNINGS {
            warnings.pop_front();
        }
        warnings.push_back(line);
        self.0.warning_added.notify_one();
    }

    /// The time for a new line. No two lines get the same, since paging through the log and the
    /// monitor's ledger tell a node's lines apart by their times.
    fn next_time(&self) -> DateTime<Utc> {
        let mut last = lock(&self.0.last_time);
        let now = Utc::now().trunc_subsecs(6);
        let is_taken = now <= *last && *last - now < TimeDelta::seconds(1);
        *last = if is_taken {
            *last + TimeDelta::microseconds(1)
        } else {
            now
        };
        *last
    }
}

/// This layer filters for all others too. Only Towpath's own events pass, since a library's may hold
/// a URL with its password.
impl<S: Subscriber> Layer<S> for NodeLog {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_own(metadata) {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        is_own(metadata) && severity(metadata) >= *lock(&self.0.level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| text += &format!("{value:?}"));
        text.truncate(text.floor_char_boundary(MAX_LINE_BYTES));
        let line = LogLine {
            at: self.next_time(),
            node: self.0.node.clone(),
            level: severity(event.metadata()),
            component: component(event.metadata().target()).to_owned(),
            text,
        };
        if let Some(files) = lock(&self.0.files).as_mut() {
            files.write(&line);
        }
        if line.level >= Severity::Warn {
            self.queue_warning(line);
        }
    }
}

fn is_own(metadata: &Metadata) -> bool {
    metadata.target().starts_with("towpath")
}

/// The name by which `towpath logs --component` selects the lines of a module.
fn component(module_path: &str) -> &str {
    let crate_name = module_path.split("::").next().unwrap_or_default();
    match crate_name.strip_prefix("towpath_") {
        None | Some("runtime" | "messaging" | "http") => "node",
        Some("fs") => "disk",
        Some("ledger" | "alerts" | "registry" | "console") => "monitor",
        Some(name) => name,
    }
}

fn severity(metadata: &Metadata) -> Severity {
    match *metadata.level() {
        Level::ERROR => Severity::Error,
        Level::WARN => Severity::Warn,
        Level::INFO => Severity::Info,
        Level::DEBUG => Severity::Debug,
        Level::TRACE => Severity::Trace,
    }
}
