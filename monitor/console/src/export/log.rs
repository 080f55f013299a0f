//! Turns log lines into a table, for the console and for `towpath logs --export`.

use anyhow::Result;
use towpath_wire::log::LogLine;
use towpath_words::Locale;

use super::format::ExportFormat;
use super::table::{ExportCell, ExportLayout, ExportRow};
use super::writer::TableExport;

/// Turns batches of log lines into rows.
pub(crate) struct LogRows {
    locale: Locale,
    /// Whether the previous batch had only the warnings and errors from the ledger.
    was_partial: bool,
}

impl LogRows {
    pub(crate) fn new(locale: Locale) -> Self {
        Self {
            locale,
            was_partial: false,
        }
    }

    pub(crate) fn layout(&self) -> ExportLayout {
        let say = |phrase| self.locale.say(phrase);
        let headings = [
            say("Time"),
            say("Node"),
            say("Level"),
            say("Component"),
            say("Message"),
        ];
        ExportLayout::new(say("Logs"), &headings, self.locale)
    }

    /// Returns the rows for one batch. `partial_reason` says why the node's own log could not be
    /// read for it. A row says so before the first such batch.
    pub(crate) fn rows_for(
        &mut self,
        lines: &[LogLine],
        partial_reason: Option<&str>,
    ) -> Vec<ExportRow> {
        let mut rows = Vec::new();
        if !self.was_partial
            && let Some(reason) = partial_reason
        {
            let note = self.locale.count(
                "The node could not be asked, so from here on there are only its warnings and errors: {n}",
                reason,
            );
            rows.push(["", "", "", "", &note].map(ExportCell::from).into());
        }
        self.was_partial = partial_reason.is_some();
        for line in lines {
            let texts = [
                &self.locale.time(line.at),
                line.node.as_str(),
                self.locale.say(line.level.as_str()),
                &line.component,
                &line.text,
            ];
            rows.push(texts.map(ExportCell::from).into());
        }
        rows
    }
}

/// Writes log lines as a file. Each call returns the next bytes of the file.
pub struct LogExport {
    rows: LogRows,
    export: TableExport,
}

impl LogExport {
    pub fn new(format: ExportFormat, locale: Locale) -> Self {
        let rows = LogRows::new(locale);
        Self {
            export: TableExport::new(format, rows.layout()),
            rows,
        }
    }

    /// Adds a batch of lines. `partial_reason` says why the node's own log could not be read, so
    /// that the batch has only warnings and errors.
    pub fn write(&mut self, lines: &[LogLine], partial_reason: Option<&str>) -> Result<Vec<u8>> {
        self.export
            .write(&self.rows.rows_for(lines, partial_reason))
    }

    /// Returns the rest of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.export.finish()
    }
}
