//! Collects the lines of a Cargo-IMP message that is being written.

/// The text so far. Each line ends with CR LF.
#[derive(Default)]
pub(super) struct ImpWriter(String);

impl ImpWriter {
    /// Adds a line without the slashes at its end, which only stand for empty fields. A line with
    /// nothing else is left out.
    pub(super) fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref().trim_end_matches('/');
        if !line.is_empty() {
            self.0.extend([line, "\r\n"]);
        }
    }

    /// Adds the lines that are not empty, with `tag` before the first. If all are empty, the tag is
    /// left out too.
    pub(super) fn segment(&mut self, tag: &str, lines: impl IntoIterator<Item = String>) {
        let mut prefix = tag;
        for line in lines.into_iter().filter(|line| !line.is_empty()) {
            self.line(format!("{prefix}/{line}"));
            prefix = "";
        }
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }
}
