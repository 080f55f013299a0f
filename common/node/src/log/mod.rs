//! The node's log: each line goes to a file, and each warning and error waits for the monitor too.

mod files;
mod search;

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
};

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use tokio::sync::Notify;
use towpath_config::Config;
use towpath_wire::{
    Cause, Name,
    log::{LogLine, Severity},
};
use tracing::{Event, Level, Metadata, Subscriber, field::Field, subscriber::Interest};
use tracing_subscriber::layer::{Context, Layer};

pub use search::search;

use crate::lock;
use files::Files;

/// Longer lines are cut.
const LONGEST: usize = 4000;
/// While the broker is away, the newest so many wait for it.
const MOST_WAITING: usize = 1000;

#[derive(Clone)]
pub struct NodeLog(Arc<Inner>);

struct Inner {
    node: Name,
    /// From `TOWPATH_LOG`. It wins over the config.
    fixed: Option<Severity>,
    level: Mutex<Severity>,
    files: Mutex<Option<Files>>,
    waiting: Mutex<VecDeque<LogLine>>,
    news: Notify,
    last_time: Mutex<DateTime<Utc>>,
}

impl NodeLog {
    /// It writes no file before [`Self::configure`], since the state folder may be another node's.
    pub fn new(config: &Config, fixed: Option<Severity>) -> Self {
        Self(Arc::new(Inner {
            node: config.node.clone(),
            fixed,
            level: Mutex::new(fixed.unwrap_or(config.log.level)),
            files: Mutex::default(),
            waiting: Mutex::default(),
            news: Notify::new(),
            last_time: Mutex::default(),
        }))
    }

    /// No two lines get the same time, since paging and the monitor's ledger tell a node's lines apart by it.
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

    pub(crate) fn configure(&self, config: &Config) {
        *lock(&self.0.level) = self.0.fixed.unwrap_or(config.log.level);
        *lock(&self.0.files) = Some(Files::new(config.log.clone(), config.zone));
    }

    /// Starts a new file now.
    pub(crate) fn rotate(&self) -> io::Result<()> {
        lock(&self.0.files)
            .as_mut()
            .map_or(Ok(()), |files| files.rotate(Utc::now()))
    }

    /// Removes the files that are past their time, even if nothing is being logged.
    pub(crate) fn trim(&self) -> io::Result<()> {
        lock(&self.0.files).as_ref().map_or(Ok(()), Files::trim)
    }

    pub(crate) fn problem(&self) -> Option<Cause> {
        lock(&self.0.files).as_ref()?.problem.clone()
    }

    pub(crate) fn folder(&self) -> Option<std::path::PathBuf> {
        lock(&self.0.files)
            .as_ref()
            .map(|files| files.settings.folder.clone())
    }

    /// Waits for warnings and errors, and takes the oldest of them.
    pub async fn next_warnings(&self) -> Vec<LogLine> {
        loop {
            let taken =
                Vec::from_iter(std::iter::from_fn(|| lock(&self.0.waiting).pop_front()).take(32));
            if !taken.is_empty() {
                return taken;
            }
            self.0.news.notified().await;
        }
    }
}

fn severity(level: &Level) -> Severity {
    match *level {
        Level::ERROR => Severity::Error,
        Level::WARN => Severity::Warn,
        Level::INFO => Severity::Info,
        Level::DEBUG => Severity::Debug,
        Level::TRACE => Severity::Trace,
    }
}

/// It filters for all layers. Only Towpath's own lines pass, since a library's may hold a URL with its password.
impl<S: Subscriber> Layer<S> for NodeLog {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.target().starts_with("towpath") {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("towpath")
            && severity(metadata.level()) >= *lock(&self.0.level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| text += &format!("{value:?}"));
        text.truncate(text.floor_char_boundary(LONGEST));
        let package = event
            .metadata()
            .target()
            .split("::")
            .next()
            .unwrap_or_default();
        let line = LogLine {
            at: self.next_time(),
            node: self.0.node.clone(),
            level: severity(event.metadata().level()),
            component: package
                .strip_prefix("towpath_")
                .unwrap_or("node")
                .to_owned(),
            text,
        };
        if let Some(files) = lock(&self.0.files).as_mut() {
            files.write(&line);
        }
        if line.level >= Severity::Warn {
            let mut waiting = lock(&self.0.waiting);
            if waiting.len() == MOST_WAITING {
                waiting.pop_front();
            }
            waiting.push_back(line);
            self.0.news.notify_one();
        }
    }
}
