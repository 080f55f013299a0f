//! `towpath catalog`.

use std::path::Path;

use anyhow::Result;
use chrono::Utc;
use towpath_config::Config;
use towpath_node::{Node, log::Log};
use towpath_wire::{
    Kind,
    command::{Command, Reply},
    trust::{Access, Entry, Event, Listing, Search},
};
use towpath_words::Voice;

use crate::{
    cli::CatalogArgs,
    client,
    output::{Output, UsageError, ago},
};

pub(crate) async fn catalog(
    file: &Path,
    CatalogArgs {
        text,
        category,
        node,
        since,
        until,
    }: CatalogArgs,
    out: Output,
) -> Result<bool> {
    let config = Config::load(file).or_else(|mistakes| mistakes.overlook_unset_variables())?;
    let voice = Voice {
        language: config.language,
        zone: config.zone,
    };
    let since = since
        .map(|time| voice.moment(&time, Utc::now()).map_err(UsageError))
        .transpose();
    let until = until
        .map(|time| voice.until(&time, Utc::now()).map_err(UsageError))
        .transpose();
    let search = Search {
        text: text.join(" "),
        category,
        node,
        since: since?,
        until: until?,
        after: None,
    };
    let entries = if client::is_running(&config.state_dir).await? {
        let pick = |reply| {
            if let Reply::Entry(entry) = reply {
                Some(*entry)
            } else {
                None
            }
        };
        client::collect(file, Command::Catalogue(search), pick).await?
    } else {
        let config = Config::load(file)?;
        towpath_agent::catalogue(
            &*Node::open(&config, Log::new(&config, None)).await?,
            search,
        )
        .await?
    };
    let none = entries
        .is_empty()
        .then(|| "no share that this node may request matches".to_owned());
    out.report(&entries, || entries.iter().flat_map(describe).chain(none))
        .map(|()| true)
}

fn describe(
    Entry {
        share,
        organisation,
        contact,
        listing,
        request,
        history,
        ..
    }: &Entry,
) -> Vec<String> {
    let Listing {
        of,
        access,
        about,
        patterns,
        tables,
    } = listing;
    let access = match (access, request) {
        (Access::Open, _) => "open",
        (_, Some(request)) => request.state.as_str(),
        _ => "needs approval",
    };
    let joined = |parts: &[&str], between: &str| {
        Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(between)
    };
    let category = about
        .category
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut details = Vec::from_iter(about.description.lines().map(str::to_owned));
    details.push(joined(&[&category, organisation, contact], "; "));
    details.extend(
        about
            .metadata
            .iter()
            .map(|(name, value)| format!("{name}: {value}")),
    );
    details.extend((*of == Kind::Files).then(|| {
        format!(
            "files: {}",
            if patterns.is_empty() {
                "all".into()
            } else {
                patterns.join(" ")
            }
        )
    }));
    details.extend(tables.iter().map(|(table, columns)| {
        format!(
            "table {table}: {}",
            Vec::from_iter(columns.iter().map(|(name, kind)| format!("{name} {kind}"))).join(", ")
        )
    }));
    let event =
        |Event {
             at,
             by,
             action,
             detail,
             ..
         }: &Event| { joined(&[&format!("{}, {action} by {by}", ago(*at)), detail], ": ") };
    details.extend(history.iter().rev().map(event));
    let details = details
        .into_iter()
        .filter(|line| !line.is_empty())
        .map(|line| format!("  {line}"));
    [joined(
        &[&format!("{share} ({access})"), &about.title],
        ": ",
    )]
    .into_iter()
    .chain(details)
    .collect()
}
