//! The differences that a verification names, out of all that it finds.

use towpath_wire::command::{Difference, DifferenceKind};

/// How many differences a verification names.
pub(crate) const MAX_NAMED: usize = 100;
/// So many of the names are kept for extra files or rows, since a repair deletes those.
const RESERVED_FOR_EXTRA: u64 = 20;

#[derive(Default)]
pub(crate) struct DifferenceSample {
    pub(crate) named: Vec<Difference>,
    /// How many extra files or rows were found, named or not.
    pub(crate) extra: u64,
}

impl DifferenceSample {
    pub(crate) fn add(&mut self, found: impl IntoIterator<Item = Difference>) {
        for difference in found {
            let is_extra = difference.kind == DifferenceKind::Extra;
            self.extra += u64::from(is_extra);
            if self.named.len() == MAX_NAMED && is_extra && self.extra <= RESERVED_FOR_EXTRA {
                let last_other = self
                    .named
                    .iter()
                    .rposition(|named| named.kind != DifferenceKind::Extra);
                last_other.map(|place| self.named.remove(place));
            }
            if self.named.len() < MAX_NAMED {
                self.named.push(difference);
            }
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        let extra = self.extra + other.extra;
        self.add(other.named);
        self.extra = extra;
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::command::Subject;

    use super::*;

    #[test]
    fn what_a_repair_would_delete_is_counted_and_named_however_late_it_is_found() {
        let many = |kind| {
            std::iter::repeat_n(
                Difference {
                    subject: Subject::Row {
                        table: "t".into(),
                        key: "1".into(),
                    },
                    kind,
                },
                400,
            )
        };
        let mut differences = DifferenceSample::default();
        differences.add(many(DifferenceKind::Missing).chain(many(DifferenceKind::Extra)));
        let named_extra = differences
            .named
            .iter()
            .filter(|one| one.kind == DifferenceKind::Extra)
            .count();
        assert_eq!(
            (differences.extra, differences.named.len(), named_extra),
            (400, 100, 20)
        );
    }
}
