//! `towpath logs`.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result, anyhow};
use chrono::{TimeDelta, Utc};
use towpath_config::{Config, Mistakes};
use towpath_monitor::{Format, LogExport};
use towpath_wire::{
    Name,
    command::{Command, Reply},
    log::{LogLine, LogSearch},
};
use towpath_words::Voice;

use crate::{
    cli::LogsArgs,
    client,
    output::{self, Output, UsageError, count},
};

/// How many lines an export asks for at once.
const EXPORT_BATCH_LINES: u32 = 10_000;

pub(crate) async fn logs(file: &Path, args: LogsArgs, out: Output) -> Result<bool> {
    if args.rotate {
        return client::change(file, Command::RotateLogs, out, |_| {
            "a new log file has begun".into()
        })
        .await;
    }
    let config = Config::load(file).or_else(Mistakes::overlook)?;
    let voice = Voice {
        language: config.language,
        zone: config.zone,
    };
    let export = args.export.as_ref().map(|path| {
        let format = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .parse::<Format>();
        format
            .map(|format| (path, format))
            .map_err(|why| UsageError(why.into()))
    });
    let (export, moment) = (export.transpose()?, |text: String| {
        voice.moment(&text, Utc::now()).map_err(UsageError)
    });
    let search = LogSearch {
        level: args.level,
        component: args.component,
        text: args.text,
        since: args.since.map(moment).transpose()?,
        until: args
            .until
            .map(|text| voice.until(&text, Utc::now()).map_err(UsageError))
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

    let Some((path, format)) = export else {
        let LogSearchResult {
            lines,
            partial_reason,
        } = source.search(search).await?;
        let describe = |LogLine {
                            at,
                            node,
                            level,
                            component,
                            text,
                        }: &_| {
            format!("{} {level:5} {node} {component}: {text}", voice.time(*at))
        };
        partial_reason.iter().for_each(|why| warn_partial(why));
        return out
            .report(&lines, || lines.iter().map(describe))
            .map(|()| partial_reason.is_none());
    };
    // It gets its name only when it is whole.
    let partial = path.with_added_extension("part");
    let written = async {
        let mut target = File::create(&partial)?;
        let written =
            write_export(&source, search, LogExport::new(format, voice), &mut target).await?;
        std::fs::rename(&partial, path)?;
        anyhow::Ok(written)
    };
    let written = written
        .await
        .inspect_err(|_| drop(std::fs::remove_file(&partial)));
    let (lines, partial_reason) =
        written.with_context(|| format!("cannot write {}", path.display()))?;
    partial_reason.iter().for_each(|why| warn_partial(why));
    let said = format!("wrote {} to {}", count(lines, "line"), path.display());
    out.report(&serde_json::json!({ "lines": lines }), || [said])
        .map(|()| partial_reason.is_none())
}

fn warn_partial(why: &str) {
    output::print_error(&anyhow!(
        "these are only the warnings and errors that reached the monitor: {why}"
    ));
}

/// Whose log is searched: this node's own files, or what the monitor has or can ask for.
struct LogSource<'a> {
    file: &'a Path,
    config: &'a Config,
    node: Option<Name>,
    all: bool,
}

#[derive(Default)]
struct LogSearchResult {
    lines: Vec<LogLine>,
    /// Why the node could not be asked.
    partial_reason: Option<String>,
}

impl LogSource<'_> {
    async fn search(&self, search: LogSearch) -> Result<LogSearchResult> {
        let mut found = LogSearchResult::default();
        if self.node.is_none() && !self.all {
            let folder = &self.config.log.folder;
            found.lines = towpath_node::log::search(folder, &search)
                .with_context(|| format!("cannot read {}", folder.display()))?;
            return Ok(found);
        }
        let keep = |reply| {
            match reply {
                Reply::Line(line) => found.lines.push(line),
                Reply::Partial(why) => found.partial_reason = Some(why.into()),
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

/// Returns how many lines it wrote, and why the node could not be asked for some.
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
            // Other nodes may have more lines of the last one's time, so that time is left for the next batch.
            let last = lines[lines.len() - 1].at;
            let newer = lines.iter().take_while(|line| line.at > last).count();
            search.until = Some(if newer > 0 {
                last + TimeDelta::microseconds(1)
            } else {
                last
            });
            lines.truncate(if newer > 0 { newer } else { lines.len() });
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
