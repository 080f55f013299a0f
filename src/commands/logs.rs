//! `towpath logs`: searches or exports the log of this node or, on a monitor, of other nodes.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use chrono::{TimeDelta, Utc};
use towpath_config::{Config, ConfigMistakes};
use towpath_console::{ExportFormat, LogExport};
use towpath_wire::Name;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::log::{LogLine, LogSearch};
use towpath_words::Locale;

use crate::cli::LogsArgs;
use crate::client;
use crate::output::{self, Output, UsageError, count};

/// How many lines an export requests at once.
const EXPORT_BATCH_LINES: u32 = 10_000;

pub(crate) async fn logs(file: &Path, args: LogsArgs, out: Output) -> Result<bool> {
    if args.rotate {
        return client::change(file, Command::RotateLogs, out, |_| {
            "a new log file has begun".into()
        })
        .await;
    }
    let config = Config::load(file).or_else(ConfigMistakes::into_partial_config)?;
    let locale = Locale {
        language: config.language,
        zone: config.zone,
    };
    let export = args.export.as_deref().map(export_format).transpose()?;
    let moment = |text: String| locale.parse_time(&text, Utc::now()).map_err(UsageError);
    let search = LogSearch {
        level: args.level,
        component: args.component,
        text: args.text,
        since: args.since.map(moment).transpose()?,
        until: args
            .until
            .map(|text| {
                locale
                    .parse_period_end(&text, Utc::now())
                    .map_err(UsageError)
            })
            .transpose()?,
        limit: args
            .limit
            .unwrap_or(if export.is_some() { u32::MAX } else { 100 }),
    };
    let node = args.node.filter(|node| *node != config.node);
    let source = LogSource {
        file,
        config: &config,
        node,
        all: args.all,
    };

    match args.export.zip(export) {
        Some((path, format)) => {
            let export = LogExport::new(format, locale);
            export_to_file(&source, search, export, &path, out).await
        }
        None => print_lines(&source, search, locale, out).await,
    }
}

/// The format that a file's extension stands for.
fn export_format(path: &Path) -> Result<ExportFormat, UsageError> {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    extension
        .parse::<ExportFormat>()
        .map_err(|why| UsageError(why.into()))
}

/// Prints the lines that match. Returns `false` if the result is only partial.
async fn print_lines(
    source: &LogSource<'_>,
    search: LogSearch,
    locale: Locale,
    out: Output,
) -> Result<bool> {
    let LogSearchResult {
        lines,
        partial_reason,
    } = source.search(search).await?;
    let describe = |line: &LogLine| {
        let LogLine {
            at,
            node,
            level,
            component,
            text,
        } = line;
        format!("{} {level:5} {node} {component}: {text}", locale.time(*at))
    };
    if let Some(why) = &partial_reason {
        warn_partial(why);
    }
    out.report(&lines, || lines.iter().map(describe))?;
    Ok(partial_reason.is_none())
}

/// Writes the lines that match to `path`. Returns `false` if the result is only partial.
async fn export_to_file(
    source: &LogSource<'_>,
    search: LogSearch,
    export: LogExport,
    path: &Path,
    out: Output,
) -> Result<bool> {
    // The file gets its name only when it is complete.
    let temporary = path.with_added_extension("part");
    let write = async {
        let mut target = File::create(&temporary)?;
        let written = write_export(source, search, export, &mut target).await?;
        std::fs::rename(&temporary, path)?;
        anyhow::Ok(written)
    };
    let written = write.await;
    if written.is_err() {
        let _ = std::fs::remove_file(&temporary);
    }
    let (lines, partial_reason) =
        written.with_context(|| format!("cannot write {}", path.display()))?;
    if let Some(why) = &partial_reason {
        warn_partial(why);
    }
    let summary = format!("wrote {} to {}", count(lines, "line"), path.display());
    out.report(&serde_json::json!({ "lines": lines }), || [summary])?;
    Ok(partial_reason.is_none())
}

fn warn_partial(why: &str) {
    output::print_error(&anyhow!(
        "these are only the warnings and errors that reached the monitor: {why}"
    ));
}

/// Whose log is searched. With neither `node` nor `all`, it is this node's own files. Otherwise the
/// search goes through the running monitor.
struct LogSource<'a> {
    file: &'a Path,
    config: &'a Config,
    node: Option<Name>,
    all: bool,
}

#[derive(Default)]
struct LogSearchResult {
    lines: Vec<LogLine>,
    /// Why the other node could not be asked, if so. The lines are then only the warnings and
    /// errors that it had sent to the monitor.
    partial_reason: Option<String>,
}

impl LogSource<'_> {
    async fn search(&self, search: LogSearch) -> Result<LogSearchResult> {
        let mut found = LogSearchResult::default();
        if self.node.is_none() && !self.all {
            let folder = &self.config.log.folder;
            found.lines = towpath_runtime::log::search(folder, &search)
                .with_context(|| format!("cannot read {}", folder.display()))?;
            return Ok(found);
        }
        let keep = |reply| {
            match reply {
                CommandReply::LogLine(line) => found.lines.push(line),
                CommandReply::Partial(why) => found.partial_reason = Some(why.into()),
                _ => {}
            }
            Ok(())
        };
        client::call(
            self.file,
            Command::Logs {
                node: self.node.clone(),
                all: self.all,
                search,
            },
            keep,
        )
        .await?;
        Ok(found)
    }
}

/// Searches in batches, from the newest lines back, and writes each batch. Returns how many lines
/// it wrote, and the first reason why a batch was partial.
async fn write_export(
    source: &LogSource<'_>,
    mut search: LogSearch,
    mut export: LogExport,
    target: &mut File,
) -> Result<(u64, Option<String>)> {
    let mut written = 0;
    let mut first_partial_reason = None;
    loop {
        let limit = search.limit.min(EXPORT_BATCH_LINES);
        let LogSearchResult {
            mut lines,
            partial_reason,
        } = source
            .search(LogSearch {
                limit,
                ..search.clone()
            })
            .await?;
        let has_more = lines.len() == limit as usize && limit < search.limit;
        if has_more {
            // Other nodes may have more lines with the same time as the oldest line, so all lines
            // of that time are left for the next batch, unless there are no others.
            let oldest = lines[lines.len() - 1].at;
            let newer_count = lines.iter().take_while(|line| line.at > oldest).count();
            if newer_count > 0 {
                search.until = Some(oldest + TimeDelta::microseconds(1));
                lines.truncate(newer_count);
            } else {
                search.until = Some(oldest);
            }
        }
        target.write_all(&export.write(&lines, partial_reason.as_deref())?)?;
        written += lines.len() as u64;
        search.limit -= lines.len() as u32;
        first_partial_reason = first_partial_reason.or(partial_reason);
        if !has_more {
            target.write_all(&export.finish()?)?;
            return Ok((written, first_partial_reason));
        }
    }
}
