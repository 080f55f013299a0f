//! Finds warnings and errors.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc, serde::ts_microseconds};
use serde::Deserialize;
use towpath_wire::{
    Name, TextPattern,
    log::{LogLine, LogSearch, Severity},
};

use super::{scan::like_pattern, scoped_db::ScopedDb};
use crate::ledger::db::sql;

/// Of the lines that are read at once.
const MIN_BATCH: u32 = 200;

/// The last line of a page. Lines are ordered by their time, and then by their node.
#[derive(Clone)]
pub(crate) struct LogCursor {
    pub(crate) at: DateTime<Utc>,
    pub(crate) node: Name,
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
    fn from(
        StoredLogLine {
            at,
            node,
            level,
            component,
            text,
        }: StoredLogLine,
    ) -> Self {
        Self {
            at,
            node,
            level,
            component,
            text,
        }
    }
}

/// Newest first.
pub(super) async fn log(
    db: ScopedDb<'_>,
    node: Option<&Name>,
    search: &LogSearch,
    mut before: Option<LogCursor>,
) -> Result<Vec<LogLine>> {
    let text = search.text.as_deref().map(TextPattern::new);
    let query = sql!("SELECT * FROM {log_lines} WHERE 1 = 1")
        .append(
            search
                .since
                .map(|since| sql!("AND at >= ?", since.timestamp_micros())),
        )
        .append(
            search
                .until
                .map(|until| sql!("AND at < ?", until.timestamp_micros())),
        )
        .append(node.map(|node| sql!("AND node = ?", node)))
        .append((search.level == Some(Severity::Error)).then(|| sql!("AND level = 'error'")))
        .append(
            search
                .component
                .as_ref()
                .map(|name| sql!("AND component = ?", name.to_lowercase())),
        )
        .append(text.map(|text| {
            sql!(
                "AND lower(text) LIKE ? ESCAPE '!'",
                like_pattern(text.pieces_in_ascii_lower_case())
            )
        }));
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
