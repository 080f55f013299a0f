//! `[log]`: the node's log files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use towpath_wire::log::Severity;

use crate::reader::{TomlSection, choices};
use crate::value::amount::BoundedSize;

/// The settings for the log files.
#[derive(Debug, Clone, PartialEq)]
pub struct LogConfig {
    pub level: Severity,
    pub folder: PathBuf,
    pub rotate: LogRotation,
    pub keep_for: Duration,
    /// If all files together have more bytes than this, the oldest are deleted early.
    pub quota: u64,
}

/// How often a new log file is started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogRotation {
    Hour,
    Day,
    Month,
    Year,
    Never,
}

impl LogConfig {
    pub(crate) fn read(root: &mut TomlSection, state_dir: &Path) -> Self {
        let default = Self {
            level: Severity::Info,
            folder: state_dir.join("logs"),
            rotate: LogRotation::Day,
            keep_for: Duration::from_secs(30 * 86_400),
            quota: 1 << 30,
        };
        let read = root.read_within("log", |section| Self {
            level: section.get("level").unwrap_or(default.level),
            folder: section.get("folder").unwrap_or(default.folder.clone()),
            rotate: section.get("rotate").unwrap_or(default.rotate),
            keep_for: section.get("keep_for").unwrap_or(default.keep_for),
            quota: section.get("quota").map_or(
                default.quota,
                |BoundedSize::<{ 1 << 20 }, { u64::MAX }>(size)| size,
            ),
        });
        read.unwrap_or(default)
    }
}

choices!(LogRotation: "hour" => Self::Hour, "day" => Self::Day, "month" => Self::Month, "year" => Self::Year, "never" => Self::Never);
