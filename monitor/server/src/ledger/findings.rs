//! The differences of a verification, as lines in its `detail`.

use towpath_wire::command::{Difference, DifferenceKind, Verification};

/// So many differences are kept, and as many further ones that a repair would delete.
const MAX_NAMED: usize = 20;
const EXTRA_TOTAL_LABEL: &str = "Extra in all";
const KIND_LABELS: [(&str, DifferenceKind); 3] = [
    ("Missing", DifferenceKind::Missing),
    ("Different", DifferenceKind::Different),
    ("Extra", DifferenceKind::Extra),
];

#[derive(Default)]
pub(crate) struct VerificationFindings {
    pub(crate) named: Vec<(DifferenceKind, String)>,
    /// How many of all that were found are extra, if the node has said.
    pub(crate) extra: Option<u64>,
}

impl VerificationFindings {
    pub(super) fn write(result: &Verification) -> String {
        let (first, later) = result
            .differences
            .split_at(result.differences.len().min(MAX_NAMED));
        let is_extra = |difference: &&Difference| difference.kind == DifferenceKind::Extra;
        let room = MAX_NAMED - first.iter().filter(is_extra).count();
        let named = Vec::from_iter(first.iter().chain(later.iter().filter(is_extra).take(room)));
        let mut lines = Vec::from_iter(named.iter().map(|difference| {
            format!(
                "{:?}: {:.180}",
                difference.kind,
                difference
                    .subject
                    .to_string()
                    .replace(char::is_control, " ")
            )
        }));
        let is_complete = result.found <= named.len() as u64;
        lines.extend(
            result
                .extra
                .filter(|_| !is_complete)
                .map(|extra| format!("{EXTRA_TOTAL_LABEL}: {extra}")),
        );
        lines.join("\n")
    }

    /// `found` is how many differences there were in all.
    pub(crate) fn read(detail: &str, found: u64) -> Self {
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

    pub(crate) fn named_extra(&self) -> impl Iterator<Item = &str> {
        self.named
            .iter()
            .filter(|(kind, _)| *kind == DifferenceKind::Extra)
            .map(|(_, subject)| subject.as_str())
    }
}
