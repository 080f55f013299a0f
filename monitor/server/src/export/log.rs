//! Log lines as a table, for the console and for `towpath logs --export`.

use anyhow::Result;
use towpath_wire::log::LogLine;
use towpath_words::Voice;

use super::{
    format::Format,
    table::{ExportCell, ExportLayout, ExportRow},
    writer::TableExport,
};

pub(crate) struct LogRows {
    voice: Voice,
    /// Whether the batch before had only the ledger's warnings and errors.
    was_partial: bool,
}

impl LogRows {
    pub(crate) fn new(voice: Voice) -> Self {
        Self {
            voice,
            was_partial: false,
        }
    }

    pub(crate) fn layout(&self) -> ExportLayout {
        let say = |phrase| self.voice.say(phrase);
        let headings = [
            say("Time"),
            say("Node"),
            say("Level"),
            say("Component"),
            say("Message"),
        ];
        ExportLayout::new(say("Logs"), &headings, self.voice)
    }

    /// `unasked` is why the node could not be asked for these lines. A row says so where that begins.
    pub(crate) fn rows_for(
        &mut self,
        lines: &[LogLine],
        partial_reason: Option<&str>,
    ) -> Vec<ExportRow> {
        let mut rows = Vec::new();
        if let Some(reason) = partial_reason.filter(|_| !self.was_partial) {
            let note = self.voice.count(
                "The node could not be asked, so from here on there are only its warnings and errors: {n}",
                reason,
            );
            rows.push(["", "", "", "", &note].map(ExportCell::from).into());
        }
        self.was_partial = partial_reason.is_some();
        for LogLine {
            at,
            node,
            level,
            component,
            text,
        } in lines
        {
            let texts = [
                &self.voice.time(*at),
                node.as_str(),
                self.voice.say(level.as_str()),
                component,
                text,
            ];
            rows.push(texts.map(ExportCell::from).into());
        }
        rows
    }
}

/// Each call returns the next bytes of the file.
pub struct LogExport {
    rows: LogRows,
    export: TableExport,
}

impl LogExport {
    pub fn new(format: Format, voice: Voice) -> Self {
        let rows = LogRows::new(voice);
        Self {
            export: TableExport::new(format, rows.layout()),
            rows,
        }
    }

    /// `unasked` is why the node could not be asked for these lines, so that they are only warnings and errors.
    pub fn write(&mut self, lines: &[LogLine], partial_reason: Option<&str>) -> Result<Vec<u8>> {
        self.export
            .write(&self.rows.rows_for(lines, partial_reason))
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.export.finish()
    }
}
