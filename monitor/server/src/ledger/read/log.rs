//! Finds warnings and errors.

use anyhow::Result;
use chrono::{DateTime, serde::ts_microseconds};
use serde::Deserialize;
use towpath_wire::{
    Name,
    log::{LogLine, LogSearch, Severity},
};

use super::{LedgerView, like};
use crate::ledger::{Time, db::sql};

impl LedgerView<'_> {
    /// Newest first.
    pub(crate) async fn log(&self, node: Option<&Name>, search: &LogSearch) -> Result<Vec<LogLine>> {
        #[derive(Deserialize)]
        struct Line {
            #[serde(with = "ts_microseconds")]
            at: Time,
            node: Name,
            level: Severity,
            component: String,
            text: String,
        }
        let [since, until] = [(search.since, 0), (search.until, i64::MAX)]
            .map(|(time, usual)| time.as_ref().map_or(usual, DateTime::timestamp_micros));
        let find = sql!("SELECT * FROM {log_lines} WHERE at >= ? AND at < ?", since, until)
            .then(node.map(|node| sql!("AND node = ?", node)))
            .then((search.level == Some(Severity::Error)).then(|| sql!("AND level = 'error'")))
            .then(
                search
                    .component
                    .as_ref()
                    .map(|component| sql!("AND component = ?", component.to_lowercase())),
            )
            .then(
                search
                    .text
                    .as_ref()
                    .map(|text| sql!("AND lower(text) LIKE ? ESCAPE '!'", format!("%{}%", like(text)))),
            );
        let lines = self.rows(find.then([sql!("ORDER BY at DESC LIMIT ?", i64::from(search.limit))])).await?;
        Ok(lines
            .into_iter()
            .map(|Line { at, node, level, component, text }| LogLine { at, node, level, component, text })
            .collect())
    }
}
