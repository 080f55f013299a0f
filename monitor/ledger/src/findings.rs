//! The differences that a verification found, as lines of text in its column `detail`.
//!
//! A line is a kind and a subject, such as `Missing: a.txt`. If not all differences are named, a
//! last line may give the number of extra files or rows, which a repair would delete.

use towpath_wire::command::{Difference, DifferenceKind, Verification};

/// This many differences are named, and further extra ones until this many of those are named too.
const MAX_NAMED: usize = 20;
const EXTRA_TOTAL_LABEL: &str = "Extra in all";
/// How each kind is spelled in a line. The labels are stored, and must match the kinds' `Debug`
/// output.
const KIND_LABELS: [(&str, DifferenceKind); 3] = [
    ("Missing", DifferenceKind::Missing),
    ("Different", DifferenceKind::Different),
    ("Extra", DifferenceKind::Extra),
];

/// What the stored lines say of a verification.
#[derive(Default)]
pub struct VerificationFindings {
    /// The differences that are named, each with its file or row.
    pub named: Vec<(DifferenceKind, String)>,
    /// How many of all the differences are extra at the subscriber, if that is known.
    pub extra: Option<u64>,
}

impl VerificationFindings {
    /// Returns the lines for a verification's result.
    pub(crate) fn write(result: &Verification) -> String {
        let (first, later) = result
            .differences
            .split_at(result.differences.len().min(MAX_NAMED));
        let is_extra = |difference: &&Difference| difference.kind == DifferenceKind::Extra;
        let room = MAX_NAMED - first.iter().filter(is_extra).count();
        let named = Vec::from_iter(first.iter().chain(later.iter().filter(is_extra).take(room)));
        let mut lines = Vec::new();
        for difference in &named {
            let subject = difference
                .subject
                .to_string()
                .replace(char::is_control, " ");
            lines.push(format!("{:?}: {:.180}", difference.kind, subject));
        }
        let is_complete = result.found <= named.len() as u64;
        if !is_complete && let Some(extra) = result.extra {
            lines.push(format!("{EXTRA_TOTAL_LABEL}: {extra}"));
        }
        lines.join("\n")
    }

    /// Parses the stored lines. `found` is the number of all differences, named or not.
    pub fn read(detail: &str, found: u64) -> Self {
        let mut findings = Self::default();
        for (label, text) in detail.lines().filter_map(|line| line.split_once(": ")) {
            match KIND_LABELS.iter().find(|(name, _)| *name == label) {
                Some((_, kind)) => findings.named.push((*kind, text.to_owned())),
                None if label == EXTRA_TOTAL_LABEL => findings.extra = text.parse().ok(),
                None => {}
            }
        }
        if found <= findings.named.len() as u64 {
            findings.extra = Some(findings.named_extra().count() as u64);
        }
        findings
    }

    /// Returns the named files or rows that a repair would delete.
    pub fn named_extra(&self) -> impl Iterator<Item = &str> {
        self.named
            .iter()
            .filter(|(kind, _)| *kind == DifferenceKind::Extra)
            .map(|(_, subject)| subject.as_str())
    }
}
