//! Finds the warnings and errors that nodes have sent to the monitor.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use chrono::serde::ts_microseconds;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::log::{LogLine, LogSearch, Severity};
use towpath_wire::{Name, TextPattern};

use super::scan::like_pattern;
use super::scoped_db::ScopedDb;
use crate::db::{Sql, sql};

/// At least this many lines are read in one query.
const MIN_BATCH: u32 = 200;

/// Where a search of the log goes on: after the last line of the previous page. Lines are ordered
/// by their time, and then by their node.
#[derive(Clone)]
pub struct LogCursor {
    pub at: DateTime<Utc>,
    pub node: Name,
}

impl fmt::Display for LogCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.at.timestamp_micros(), self.node)
    }
}

impl FromStr for LogCursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (at, node) = text.split_once('.').context("it has no dot")?;
        Ok(Self {
            at: DateTime::from_timestamp_micros(at.parse()?).context("it is no time")?,
            node: node.parse()?,
        })
    }
}

#[derive(Deserialize)]
struct StoredLogLine {
    #[serde(with = "ts_microseconds")]
    at: DateTime<Utc>,
    node: Name,
    level: Severity,
    component: String,
    text: String,
}

impl From<StoredLogLine> for LogLine {
    fn from(line: StoredLogLine) -> Self {
        Self {
            at: line.at,
            node: line.node,
            level: line.level,
            component: line.component,
            text: line.text,
        }
    }
}

/// Finds up to `search.limit` lines, newest first.
pub(super) async fn log(
    db: ScopedDb<'_>,
    node: Option<&Name>,
    search: &LogSearch,
    mut before: Option<LogCursor>,
) -> Result<Vec<LogLine>> {
    let query = filter_query(node, search);
    let batch = search.limit.max(MIN_BATCH) as usize;
    let mut found = Vec::new();
    // The query lets through some lines that do not match, so one batch may not fill the page.
    while found.len() < search.limit as usize {
        let older = before.map(|LogCursor { at, node }| {
            let at = at.timestamp_micros();
            sql!("AND at <= ? AND (at < ? OR node < ?)", at, at, &node)
        });
        let page = query
            .clone()
            .append(older)
            .append([sql!("ORDER BY at DESC, node DESC LIMIT ?", batch as u64)]);
        let lines: Vec<StoredLogLine> = db.rows(page).await?;
        before = lines.get(batch - 1).map(|last| LogCursor {
            at: last.at,
            node: last.node.clone(),
        });
        found.extend(
            lines
                .into_iter()
                .map(LogLine::from)
                .filter(|line| search.matches(line)),
        );
        if before.is_none() {
            break;
        }
    }
    found.truncate(search.limit as usize);
    Ok(found)
}

/// Returns a query for the lines that may match. The caller compares each line exactly.
fn filter_query(node: Option<&Name>, search: &LogSearch) -> Sql {
    let since = search.since.map(|since| since.timestamp_micros());
    let until = search.until.map(|until| until.timestamp_micros());
    let only_errors = search.level == Some(Severity::Error);
    let component = search.component.as_ref().map(|name| name.to_lowercase());
    let text = search.text.as_deref().map(TextPattern::new);
    let text = text.map(|text| like_pattern(text.pieces_in_ascii_lower_case()));
    sql!("SELECT * FROM {log_lines} WHERE 1 = 1")
        .append(since.map(|since| sql!("AND at >= ?", since)))
        .append(until.map(|until| sql!("AND at < ?", until)))
        .append(node.map(|node| sql!("AND node = ?", node)))
        .append(only_errors.then(|| sql!("AND level = 'error'")))
        .append(component.map(|name| sql!("AND component = ?", name)))
        .append(text.map(|text| sql!("AND lower(text) LIKE ? ESCAPE '!'", text)))
}
