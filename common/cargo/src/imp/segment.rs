//! Groups the lines of a Cargo-IMP message into segments, and reports those that are not
//! understood.

use towpath_wire::{Cause, cause};

use crate::diagnostics::Diagnostics;
use crate::problem::CargoProblem;

/// A line that does not start with a slash, together with the lines after it that do.
pub(super) struct Segment<'a> {
    /// The number of the first line.
    pub(super) line: usize,
    /// The whole first line.
    pub(super) text: &'a str,
    /// The further lines, each with its number and without its first slash.
    pub(super) continuations: Vec<(usize, &'a str)>,
}

impl<'a> Segment<'a> {
    /// Groups numbered lines into segments.
    pub(super) fn group(lines: &'a [(usize, String)]) -> Vec<Self> {
        let mut segments = Vec::<Self>::new();
        for (line, text) in lines {
            match (segments.last_mut(), text.strip_prefix('/')) {
                (Some(segment), Some(rest)) => segment.continuations.push((*line, rest)),
                _ => segments.push(Segment {
                    line: *line,
                    text,
                    continuations: Vec::new(),
                }),
            }
        }
        segments
    }

    /// The three-letter tag, and what follows its slash. Without a tag, the first is empty and the
    /// second is the whole line.
    pub(super) fn tag_and_rest(&self) -> (&'a str, &'a str) {
        fields!(self.text, "([A-Z]{3})(?:/(.*))?")
            .map_or(("", self.text), |[tag, rest]| (tag, rest))
    }

    pub(super) fn tag(&self) -> &'a str {
        let (tag, _) = self.tag_and_rest();
        tag
    }

    /// What follows the tag, unless that is empty, and then the further lines. Each has its number.
    pub(super) fn lines(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let (_, rest) = self.tag_and_rest();
        let first = (!rest.is_empty()).then_some((self.line, rest));
        first.into_iter().chain(self.continuations.iter().copied())
    }

    /// Like [`Self::lines`], without the numbers.
    pub(super) fn texts(&self) -> impl Iterator<Item = &'a str> {
        self.lines().map(|(_, text)| text)
    }

    /// Calls `read` for each of [`Self::lines`], and reports the lines for which it returns `None`.
    pub(super) fn read_lines(
        &self,
        diagnostics: &mut Diagnostics,
        mut read: impl FnMut(&'a str) -> Option<()>,
    ) {
        for (line, text) in self.lines() {
            if read(text).is_none() {
                diagnostics.unreadable_line(line, text);
            }
        }
    }

    /// Ends the reading of a segment that should have one line. Reports any further lines as
    /// unreadable, and the first too unless it `is_understood`.
    pub(super) fn finish(&self, is_understood: bool, diagnostics: &mut Diagnostics) {
        if !is_understood {
            diagnostics.unreadable_line(self.line, self.text);
        }
        for &(line, text) in &self.continuations {
            diagnostics.unreadable_line(line, text);
        }
    }

    /// Leaves out a segment that the rest of the message does not depend on, such as a footer or
    /// one with an unknown tag. A conversion lists it as lost.
    pub(super) fn ignore(&self, diagnostics: &mut Diagnostics) {
        diagnostics.ignored_line(self.line, self.text);
        for &(line, text) in &self.continuations {
            diagnostics.ignored_line(line, text);
        }
    }

    /// The error for a first line that does not have the required `form`.
    pub(super) fn error(&self, form: Cause) -> CargoProblem {
        let cause = cause!(
            "line-is-not",
            "{text} is not {form}",
            text = format!("{:.70}", self.text),
            form
        );
        CargoProblem::new(self.line, cause)
    }
}

/// Blocks conversion if one of `tags` occurs twice. The model has one place for each, so the second
/// segment would replace the first. After a segment for which `starts_group` is true, each tag may
/// occur again.
pub(super) fn block_repeated_tags(
    segments: &[Segment],
    tags: &[&str],
    diagnostics: &mut Diagnostics,
    starts_group: fn(&Segment) -> bool,
) {
    let mut seen = Vec::new();
    for segment in segments {
        if starts_group(segment) {
            seen.clear();
        }
        let tag = segment.text.split('/').next().unwrap_or_default();
        if seen.contains(&tag) {
            diagnostics.blockers.push(cause!(
                "cargo-second-segment",
                "line {line}: there is a second {tag}",
                line = segment.line,
                tag
            ));
        } else if tags.contains(&tag) {
            seen.push(tag);
        }
    }
}

/// Blocks conversion if one party has two names, two addresses or two places.
pub(super) fn block_repeated_party_tags(segments: &[Segment], diagnostics: &mut Diagnostics) {
    let starts_party = |segment: &Segment| {
        ["SHP", "CNE", "NFY"]
            .iter()
            .any(|tag| segment.text.starts_with(tag))
    };
    block_repeated_tags(segments, &["NAM", "ADR", "LOC"], diagnostics, starts_party);
}
