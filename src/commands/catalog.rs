//! `towpath catalog`: searches the monitor's catalogue for shares that this node may have or
//! request.

use std::path::Path;

use anyhow::Result;
use chrono::Utc;
use towpath_config::Config;
use towpath_node::Node;
use towpath_runtime::log::NodeLog;
use towpath_wire::ShareKind;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::trust::{AuditEvent, CatalogueEntry, CatalogueSearch, ShareAccess, ShareListing};
use towpath_words::Locale;

use crate::cli::CatalogArgs;
use crate::client;
use crate::output::{Output, UsageError, ago};

/// A running node sends the search. Otherwise this process opens the node's state and sends it.
pub(crate) async fn catalog(file: &Path, args: CatalogArgs, out: Output) -> Result<bool> {
    let CatalogArgs {
        text,
        category,
        node,
        since,
        until,
    } = args;
    let config = Config::load(file).or_else(|mistakes| mistakes.ignore_unset_variables())?;
    let locale = Locale {
        language: config.language,
        zone: config.zone,
    };
    let since = since
        .map(|time| locale.parse_time(&time, Utc::now()).map_err(UsageError))
        .transpose();
    let until = until
        .map(|time| {
            locale
                .parse_period_end(&time, Utc::now())
                .map_err(UsageError)
        })
        .transpose();
    let search = CatalogueSearch {
        text: text.join(" "),
        category,
        node,
        since: since?,
        until: until?,
        after: None,
    };
    let entries = if client::is_running(&config.state_dir).await? {
        let pick = |reply| match reply {
            CommandReply::CatalogueEntry(entry) => Some(*entry),
            _ => None,
        };
        client::collect(file, Command::Catalogue(search), pick).await?
    } else {
        // Connecting needs the secrets, so this time no variable may be unset.
        let config = Config::load(file)?;
        let node = Node::open(&config, NodeLog::new(&config, None)).await?;
        towpath_agent::search_catalogue(&node, search).await?
    };
    let none = entries
        .is_empty()
        .then(|| "no share that this node may request matches".to_owned());
    out.report(&entries, || entries.iter().flat_map(describe).chain(none))
        .map(|()| true)
}

fn describe(entry: &CatalogueEntry) -> Vec<String> {
    let access = match (&entry.listing.access, &entry.request) {
        (ShareAccess::Open, _) => "open",
        (_, Some(request)) => request.state.as_str(),
        _ => "needs approval",
    };
    let name = format!("{} ({access})", entry.share);
    let mut lines = vec![join_stated(&[&name, &entry.listing.about.title], ": ")];
    for detail in details(entry) {
        if !detail.is_empty() {
            lines.push(format!("  {detail}"));
        }
    }
    lines
}

/// The lines below an entry's title. Some may be empty.
fn details(entry: &CatalogueEntry) -> Vec<String> {
    let ShareListing {
        kind: of,
        about,
        patterns,
        tables,
        ..
    } = &entry.listing;
    let category = about
        .category
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut details = Vec::from_iter(about.description.lines().map(str::to_owned));
    details.push(join_stated(
        &[&category, &entry.organisation, &entry.contact],
        "; ",
    ));
    for (name, value) in &about.metadata {
        details.push(format!("{name}: {value}"));
    }
    if *of == ShareKind::Files {
        let files = if patterns.is_empty() {
            "all".into()
        } else {
            patterns.join(" ")
        };
        details.push(format!("files: {files}"));
    }
    for (table, columns) in tables {
        let columns = Vec::from_iter(columns.iter().map(|(name, kind)| format!("{name} {kind}")));
        details.push(format!("table {table}: {}", columns.join(", ")));
    }
    details.extend(entry.history.iter().rev().map(describe_event));
    details
}

fn describe_event(event: &AuditEvent) -> String {
    let action = format!("{}, {} by {}", ago(event.at), event.action, event.by);
    join_stated(&[&action, &event.detail], ": ")
}

/// Joins the parts that are not empty.
fn join_stated(parts: &[&str], separator: &str) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(separator)
}
