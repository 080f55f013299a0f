//! A blob that is not committed yet, and that is removed if it never will be.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::folder::BlobFolder;
use super::quota::QuotaReservation;
use crate::staging::Staging;

/// A file in a [`BlobStore`](super::BlobStore) that no row may refer to yet. Dropping the draft
/// removes the file. A draft keeps no file open, so thousands can wait for one commit.
#[must_use]
pub struct BlobDraft {
    folder: Arc<BlobFolder>,
    name: String,
    /// The name that the commit gives to the file, if that is another one.
    final_name: Option<String>,
    reservation: Option<QuotaReservation>,
    is_flushed: bool,
    is_committed: bool,
}

impl BlobDraft {
    pub(super) fn new(
        folder: Arc<BlobFolder>,
        name: String,
        reservation: Option<QuotaReservation>,
    ) -> Self {
        Self {
            folder,
            name,
            final_name: None,
            reservation,
            is_flushed: false,
            is_committed: false,
        }
    }

    /// Flushes the draft's `file` now, so that the commit need not. Nothing may be written after
    /// this call.
    pub fn flush(&mut self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        self.is_flushed = true;
        Ok(())
    }

    /// Chooses the name of the committed blob, which replaces any file of that name.
    pub fn rename_at_commit(&mut self, name: String) {
        self.final_name = Some(name);
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.is_flushed
    }

    pub(super) fn take_final_name(&mut self, staging: &Staging) -> io::Result<()> {
        if let Some(final_name) = self.final_name.take() {
            staging.rename(&self.name, &final_name)?;
            self.name = final_name;
        }
        Ok(())
    }

    /// Ends the draft, and leaves its file and its part of the quota in place.
    pub(super) fn keep(mut self) {
        self.is_committed = true;
        if let Some(reservation) = self.reservation.take() {
            reservation.keep();
        }
    }
}

impl Drop for BlobDraft {
    fn drop(&mut self) {
        if !self.is_committed {
            self.folder.remove_file(&self.name);
        }
    }
}
