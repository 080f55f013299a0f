//! Writes, rotates and trims the log files. Each event is one line of JSON, and each file is named
//! after the time at which it began.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, NaiveDateTime, Utc};
use chrono_tz::Tz;
use towpath_config::{LogConfig, LogRotation};
use towpath_wire::log::LogLine;
use towpath_wire::{Cause, cause};

const NAME_FORMAT: &str = "towpath-%Y%m%dT%H%M%S%.3fZ.log";
/// A search reads a file whole, so a new one begins at this size whatever the rotation.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub(super) struct LogFiles {
    pub(super) settings: LogConfig,
    zone: Tz,
    current: Option<CurrentFile>,
    /// Why the last line could not be written.
    pub(super) problem: Option<Cause>,
}

struct CurrentFile {
    file: File,
    began: DateTime<Utc>,
    size: u64,
}

/// Lists each log file with the time at which it began, newest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(DateTime<Utc>, PathBuf)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::from_iter(entries.flatten().filter_map(|entry| {
        let began = NaiveDateTime::parse_from_str(entry.file_name().to_str()?, NAME_FORMAT).ok()?;
        Some((began.and_utc(), entry.path()))
    }));
    files.sort_by(|a, b| b.cmp(a));
    Ok(files)
}

impl LogFiles {
    pub(super) fn new(settings: LogConfig, zone: Tz) -> Self {
        Self {
            settings,
            zone,
            current: None,
            problem: None,
        }
    }

    /// Appends a line. A failure is only noted in `problem`, since it must not stop the node.
    pub(super) fn write(&mut self, line: &LogLine) {
        self.problem = self.append(line).err().map(|error| {
            self.current = None;
            cause!(
                "cannot-write-log",
                "cannot write the log in {path}: {why}",
                path = self.settings.folder.display(),
                why = error
            )
        });
    }

    fn append(&mut self, line: &LogLine) -> io::Result<()> {
        if self.current.is_none()
            && let Some((began, path)) = list(&self.settings.folder)?.into_iter().next()
        {
            self.current = Some(open(&path, began)?);
        }
        if self.needs_new_file(line.at) {
            self.rotate(line.at)?;
        }
        let text = serde_json::to_string(line)? + "\n";
        if let Some(current) = &mut self.current {
            current.size += text.len() as u64;
            current.file.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn needs_new_file(&self, now: DateTime<Utc>) -> bool {
        let max_bytes = MAX_FILE_BYTES.min(self.settings.quota / 4);
        self.current.as_ref().is_none_or(|current| {
            current.size >= max_bytes || self.period(current.began) != self.period(now)
        })
    }

    /// Names the local hour, day, month or year that `time` lies in, as the rotation asks.
    fn period(&self, time: DateTime<Utc>) -> String {
        let form = match self.settings.rotate {
            LogRotation::Hour => "%F %H",
            LogRotation::Day => "%F",
            LogRotation::Month => "%Y %m",
            LogRotation::Year => "%Y",
            LogRotation::Never => "",
        };
        time.with_timezone(&self.zone).format(form).to_string()
    }

    pub(super) fn rotate(&mut self, now: DateTime<Utc>) -> io::Result<()> {
        fs::create_dir_all(&self.settings.folder)?;
        self.current = Some(open(
            &self
                .settings
                .folder
                .join(now.format(NAME_FORMAT).to_string()),
            now,
        )?);
        self.trim()
    }

    /// Removes the files that are too old or exceed the quota. The newest file always stays.
    pub(super) fn trim(&self) -> io::Result<()> {
        let mut bytes = 0;
        for (number, (_, path)) in list(&self.settings.folder)?.iter().enumerate() {
            let metadata = fs::metadata(path)?;
            bytes += metadata.len();
            let is_old = metadata
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > self.settings.keep_for);
            if number > 0 && (is_old || bytes > self.settings.quota) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn open(path: &Path, began: DateTime<Utc>) -> io::Result<CurrentFile> {
    let file = File::options().append(true).create(true).open(path)?;
    Ok(CurrentFile {
        size: file.metadata()?.len(),
        file,
        began,
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use towpath_wire::log::{LogSearch, Severity};

    use super::*;

    fn files(folder: &Path, rotate: LogRotation) -> LogFiles {
        let level = Severity::Info;
        let keep_for = Duration::from_secs(3600);
        LogFiles::new(
            LogConfig {
                level,
                folder: folder.into(),
                rotate,
                keep_for,
                quota: 1 << 20,
            },
            Tz::Asia__Shanghai,
        )
    }

    fn line(at: &str, text: &str) -> LogLine {
        let at = format!("{at}:00+08:00").parse().unwrap();
        let node = "jx".parse().unwrap();
        LogLine {
            at,
            node,
            level: Severity::Info,
            component: "node".into(),
            text: text.into(),
        }
    }

    #[test]
    fn a_file_begins_with_each_local_hour_day_month_or_year_and_not_with_each_start() {
        use LogRotation::*;
        let times = [
            "2026-11-29T22:10",
            "2026-11-29T22:50",
            "2026-11-29T23:59",
            "2026-11-30T00:01",
            "2026-12-01T00:01",
            "2027-01-01T00:01",
        ];
        for (rotate, count) in [(Hour, 5), (Day, 4), (Month, 3), (Year, 2), (Never, 1)] {
            let folder = tempfile::tempdir().unwrap();
            times
                .iter()
                .for_each(|at| files(folder.path(), rotate).write(&line(at, at)));
            assert_eq!(list(folder.path()).unwrap().len(), count, "{rotate:?}");
            let found = crate::log::search(
                folder.path(),
                &LogSearch {
                    limit: 9,
                    ..LogSearch::default()
                },
            )
            .unwrap();
            assert!(
                found.iter().map(|line| &line.text).eq(times.iter().rev()),
                "{found:?}"
            );
        }
    }

    #[test]
    fn files_go_by_age_and_by_quota() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = files(folder.path(), LogRotation::Day);
        files.write(&line("2026-01-01T12:00", "old"));
        files
            .current
            .as_ref()
            .unwrap()
            .file
            .set_modified(SystemTime::now() - Duration::from_secs(3700))
            .unwrap();
        files.write(&line("2026-01-02T12:00", "new"));
        assert_eq!(list(folder.path()).unwrap().len(), 1);

        (0..50).for_each(|minute| {
            files.write(&line(
                &format!("2026-01-02T13:{minute:02}"),
                &"x".repeat(100_000),
            ))
        });
        let bytes: u64 = list(folder.path())
            .unwrap()
            .iter()
            .map(|(_, path)| path.metadata().unwrap().len())
            .sum();
        assert!((700_000..1_400_000).contains(&bytes), "{bytes}");
    }
}
