//! Reads a file of cargo messages, and reports on each of them, for `inspect`, `convert` and
//! `route`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towpath_cargo::{MAX_CARGO_BYTES, split};

use crate::output::Output;

/// Reads a file. Of one that is too large for a cargo message, it reads only enough to show that.
pub(crate) fn read_limited(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|opened| {
        opened
            .take(MAX_CARGO_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    read.map(|_| bytes)
        .with_context(|| format!("cannot read {}", file.display()))
}

/// What a command has found out about one message.
pub(crate) struct MessageReport {
    pub(crate) json: Value,
    pub(crate) lines: Vec<String>,
    /// `false` makes the command exit with status 1.
    pub(crate) is_good: bool,
}

impl MessageReport {
    /// Prints the report, and returns whether it is good.
    pub(crate) fn print(self, out: Output) -> Result<bool> {
        out.report(&self.json, || self.lines)?;
        Ok(self.is_good)
    }
}

/// Prints what `examine` finds in each message of a file, and returns whether all reports are good.
/// Among several messages, an error in one is only that message's report.
pub(crate) fn report_each(
    file: &Path,
    out: Output,
    examine: impl Fn(&[u8]) -> Result<MessageReport>,
) -> Result<bool> {
    let bytes = read_limited(file)?;
    let messages = split(&bytes).with_context(|| {
        format!(
            "{} may hold several messages, and cannot be split safely",
            file.display()
        )
    })?;
    if let [only] = &messages[..] {
        let report = examine(only).with_context(|| file.display().to_string())?;
        return report.print(out);
    }
    let failure = |error| MessageReport {
        json: json!({ "error": format!("{error:#}") }),
        lines: vec![format!("{error:#}")],
        is_good: false,
    };
    let reports = Vec::from_iter(
        messages
            .iter()
            .map(|message| examine(message).unwrap_or_else(failure)),
    );
    let mut lines = Vec::new();
    for (index, report) in reports.iter().enumerate() {
        lines.push(format!("message {}", index + 1));
        lines.extend(report.lines.iter().map(|line| format!("  {line}")));
    }
    let messages = Vec::from_iter(reports.iter().map(|report| &report.json));
    out.report(&json!({ "messages": messages }), || lines)?;
    Ok(reports.iter().all(|report| report.is_good))
}
