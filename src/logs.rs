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
    cli::Logs,
    client,
    output::{self, Mistaken, Output, count},
};

/// How many lines an export asks for at once.
const BATCH: u32 = 10_000;

pub(crate) async fn logs(file: &Path, task: Logs, out: Output) -> Result<bool> {
    if task.rotate {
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
    let export = task.export.as_ref().map(|path| {
        let format = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .parse::<Format>();
        format
            .map(|format| (path, format))
            .map_err(|why| Mistaken(why.into()))
    });
    let (export, moment) = (export.transpose()?, |text: String| {
        voice.moment(&text, Utc::now()).map_err(Mistaken)
    });
    let search = LogSearch {
        level: task.level,
        component: task.component,
        text: task.text,
        since: task.since.map(moment).transpose()?,
        until: task
            .until
            .map(|text| voice.until(&text, Utc::now()).map_err(Mistaken))
            .transpose()?,
        limit: task
            .limit
            .unwrap_or(if export.is_some() { u32::MAX } else { 100 }),
    };
    let node = task.node.filter(|node| *node != config.node);
    let source = Source {
        file,
        config: &config,
        node,
        all: task.all,
    };

    let Some((path, format)) = export else {
        let Found { lines, unasked } = source.search(search).await?;
        let describe = |LogLine {
                            at,
                            node,
                            level,
                            component,
                            text,
                        }: &_| {
            format!("{} {level:5} {node} {component}: {text}", voice.time(*at))
        };
        unasked.iter().for_each(|why| warn_of_part(why));
        return out
            .report(&lines, || lines.iter().map(describe))
            .map(|()| unasked.is_none());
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
    let (lines, unasked) = written.with_context(|| format!("cannot write {}", path.display()))?;
    unasked.iter().for_each(|why| warn_of_part(why));
    let said = format!("wrote {} to {}", count(lines, "line"), path.display());
    out.report(&serde_json::json!({ "lines": lines }), || [said])
        .map(|()| unasked.is_none())
}

fn warn_of_part(why: &str) {
    output::complain(&anyhow!(
        "these are only the warnings and errors that reached the monitor: {why}"
    ));
}

/// Whose log is searched: this node's own files, or what the monitor has or can ask for.
struct Source<'a> {
    file: &'a Path,
    config: &'a Config,
    node: Option<Name>,
    all: bool,
}

#[derive(Default)]
struct Found {
    lines: Vec<LogLine>,
    /// Why the node could not be asked.
    unasked: Option<String>,
}

impl Source<'_> {
    async fn search(&self, search: LogSearch) -> Result<Found> {
        let mut found = Found::default();
        if self.node.is_none() && !self.all {
            let folder = &self.config.log.folder;
            found.lines = towpath_node::log::search(folder, &search)
                .with_context(|| format!("cannot read {}", folder.display()))?;
            return Ok(found);
        }
        let keep = |reply| {
            match reply {
                Reply::Line(line) => found.lines.push(line),
                Reply::Partial(why) => found.unasked = Some(why.into()),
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
    source: &Source<'_>,
    mut search: LogSearch,
    mut export: LogExport,
    target: &mut File,
) -> Result<(u64, Option<String>)> {
    let mut written = 0;
    let mut first_unasked = None;
    loop {
        let limit = search.limit.min(BATCH);
        let Found { mut lines, unasked } = source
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
        target.write_all(&export.write(&lines, unasked.as_deref())?)?;
        written += lines.len() as u64;
        search.limit -= lines.len() as u32;
        first_unasked = first_unasked.or(unasked);
        if !has_more {
            target.write_all(&export.finish()?)?;
            return Ok((written, first_unasked));
        }
    }
}
