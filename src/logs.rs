//! `towpath logs`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use chrono::Utc;
use towpath_config::{Config, Mistakes};
use towpath_monitor::Format;
use towpath_wire::{
    command::{Command, Reply},
    log::{LogLine, LogSearch},
};
use towpath_words::Voice;

use crate::{
    cli::Logs,
    client,
    output::{self, Mistaken, Output, count},
};

pub(crate) async fn logs(file: &Path, task: Logs, out: Output) -> Result<bool> {
    if task.rotate {
        return client::change(file, Command::RotateLogs, out, |_| "a new log file has begun".into()).await;
    }
    let config = Config::load(file).or_else(Mistakes::overlook)?;
    let voice = Voice { language: config.language, zone: config.zone };
    let export = task.export.as_ref().map(|path| {
        let format = path.extension().unwrap_or_default().to_string_lossy().parse::<Format>();
        format.map(|format| (path, format)).map_err(|why| Mistaken(why.into()))
    });
    let (export, moment) =
        (export.transpose()?, |text: String| voice.moment(&text, Utc::now()).map_err(Mistaken));
    let search = LogSearch {
        level: task.level,
        component: task.component,
        text: task.text,
        since: task.since.map(moment).transpose()?,
        until: task.until.map(moment).transpose()?,
        limit: task.limit.unwrap_or(if export.is_some() { 10_001 } else { 100 }),
    };
    let (node, mut lines) = (task.node.filter(|node| *node != config.node), Vec::new());
    let mut is_whole = true;
    if node.is_some() || task.all {
        let keep = |reply| {
            match reply {
                Reply::Line(line) => lines.push(line),
                Reply::Partial(why) => {
                    is_whole = false;
                    output::complain(&anyhow!(
                        "these are only the warnings and errors that reached the monitor: {why}"
                    ));
                }
                _ => {}
            }
            Ok(())
        };
        client::call(file, Command::Logs { node, all: task.all, search }, keep).await?;
    } else {
        let folder = &config.log.folder;
        lines = towpath_node::log::search(folder, &search)
            .with_context(|| format!("cannot read {}", folder.display()))?;
    }

    let Some((path, format)) = export else {
        let describe = |LogLine { at, node, level, component, text }: &_| {
            format!("{} {level:5} {node} {component}: {text}", voice.time(*at))
        };
        return out.report(&lines, || lines.iter().map(describe)).map(|()| is_whole);
    };
    let written = std::fs::write(path, towpath_monitor::export_log(&lines, format, voice)?);
    written.with_context(|| format!("cannot write {}", path.display()))?;
    let said = format!("wrote {} to {}", count(lines.len() as u64, "line"), path.display());
    out.report(&serde_json::json!({ "lines": lines.len() }), || [said]).map(|()| is_whole)
}
