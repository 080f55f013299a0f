//! Prints results, for people or as JSON, and defines the errors that decide the exit status.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use towpath_config::ConfigMistakes;
use towpath_wire::ShareKind;

/// The form in which a command prints its result.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `value` as one line of JSON, or else the lines that `describe` makes.
    pub(crate) fn report<L: IntoIterator<Item = String>>(
        self,
        value: &impl Serialize,
        describe: impl FnOnce() -> L,
    ) -> Result<()> {
        if self.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
                .map_err(OutputClosed::or_other)
        } else {
            describe().into_iter().try_for_each(print_line)
        }
    }
}

/// Prints a line for people on standard output, with its control characters escaped.
pub(crate) fn print_line(line: impl fmt::Display) -> Result<()> {
    writeln!(io::stdout(), "{}", escape_controls(&line.to_string())).map_err(OutputClosed::or_other)
}

/// Prints bytes exactly as they are, for another program to read.
pub(crate) fn print_bytes(bytes: impl AsRef<[u8]>) -> Result<()> {
    io::stdout()
        .write_all(bytes.as_ref())
        .map_err(OutputClosed::or_other)
}

/// Prints an error on standard error. Each mistake in a config gets a line of its own.
pub(crate) fn print_error(error: &anyhow::Error) {
    let lines = match error.downcast_ref::<ConfigMistakes>() {
        Some(mistakes) => mistakes.lines().map(String::from).collect(),
        None => vec![format!("towpath: {error:#}")],
    };
    lines.into_iter().for_each(print_stderr);
}

/// Prints a line on standard error. A failure to print is ignored.
pub(crate) fn print_stderr(line: String) {
    let _ = writeln!(io::stderr(), "{}", escape_controls(&line));
}

/// Escapes control characters, so that file names and text from other nodes cannot control the
/// terminal.
fn escape_controls(line: &str) -> String {
    line.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// A JSON value without its quotes and brackets.
pub(crate) fn plain_text(value: &Value) -> String {
    match value {
        Value::Array(values) => Vec::from_iter(values.iter().map(plain_text)).join(" "),
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// A number with its noun, such as "1 file" or "2 files".
pub(crate) fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// The noun for the things that a share of this kind holds.
pub(crate) fn unit(kind: ShareKind) -> &'static str {
    if kind == ShareKind::Rows {
        "row"
    } else {
        "file"
    }
}

/// How long ago a time was, such as "2h 5m ago".
pub(crate) fn ago(time: DateTime<Utc>) -> String {
    format!(
        "{} ago",
        span((Utc::now() - time).num_seconds().max(0) as u64)
    )
}

/// A length of time in its two largest units, such as "2h 5m".
pub(crate) fn span(seconds: u64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// An error in how a command was used. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// The reader of the output has closed it, as `head` does. The program then ends with status 0.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub(crate) struct OutputClosed;

impl OutputClosed {
    /// Turns a broken pipe into this error, and leaves any other as it is.
    pub(crate) fn or_other(error: io::Error) -> anyhow::Error {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self.into()
        } else {
            error.into()
        }
    }
}
