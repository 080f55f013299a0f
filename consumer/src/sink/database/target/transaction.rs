//! Presents the spilled parts of a transaction, and its last part, as the input of one write.

use std::borrow::Cow;

use anyhow::Result;

use super::decode::SectionDecoder;
use crate::sink::database::write::EditParts;
use crate::sink::row_sink::{RowEdits, TransactionSpill};

/// All the edits of a transaction: the spilled parts, and then the part in memory.
pub(super) struct WholeTransaction<'a> {
    pub(super) decoder: SectionDecoder<'a>,
    pub(super) spilled: &'a TransactionSpill,
    pub(super) last: &'a RowEdits,
}

impl EditParts for WholeTransaction<'_> {
    fn count(&self) -> usize {
        self.spilled.part_count() + 1
    }

    fn may_touch(&self, part: usize, table: usize, is_removal: bool) -> bool {
        part == self.spilled.part_count() || self.spilled.touches(part, table, is_removal)
    }

    fn get(&self, part: usize) -> Result<Cow<'_, RowEdits>> {
        if part == self.spilled.part_count() {
            return Ok(Cow::Borrowed(self.last));
        }
        let decode =
            |edits: &mut RowEdits, batch: &[u8], seq| self.decoder.decode(edits, batch, seq);
        self.spilled.read_part(part, decode).map(Cow::Owned)
    }
}
