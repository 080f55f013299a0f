//! Chooses the differences that a verification names, out of all that it finds.

use towpath_wire::command::{Difference, DifferenceKind};

pub(crate) const MAX_NAMED: usize = 100;
/// This many of the places are reserved for extra files or rows, since a repair deletes those.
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
            if difference.kind == DifferenceKind::Extra {
                self.extra += 1;
                if self.named.len() == MAX_NAMED && self.extra <= RESERVED_FOR_EXTRA {
                    self.drop_last_other_kind();
                }
            }
            if self.named.len() < MAX_NAMED {
                self.named.push(difference);
            }
        }
    }

    fn drop_last_other_kind(&mut self) {
        let is_other_kind = |named: &Difference| named.kind != DifferenceKind::Extra;
        if let Some(index) = self.named.iter().rposition(is_other_kind) {
            self.named.remove(index);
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
    use towpath_wire::command::DifferenceSubject;

    use super::*;

    #[test]
    fn what_a_repair_would_delete_is_counted_and_named_however_late_it_is_found() {
        let many = |kind| {
            let subject = DifferenceSubject::Row {
                table: "t".into(),
                key: "1".into(),
            };
            std::iter::repeat_n(Difference { subject, kind }, 400)
        };
        let mut sample = DifferenceSample::default();
        sample.add(many(DifferenceKind::Missing).chain(many(DifferenceKind::Extra)));
        let named_extra = sample
            .named
            .iter()
            .filter(|one| one.kind == DifferenceKind::Extra);
        assert_eq!(sample.extra, 400);
        assert_eq!(sample.named.len(), 100);
        assert_eq!(named_extra.count(), 20);
    }
}
