//! Notices a target table that was emptied or made anew, as by a restore of it alone, or whose partitions have changed.

use anyhow::Result;

use super::{Mapped, Target, standing::TableProgress};
use crate::{Database, error::LockTimeout, section::Doubt, storage::Storage};

impl Target {
    /// Doubts such tables. One that is locked is left for the next time, so that it holds up no other.
    pub(super) async fn watch_storage(&mut self, db: &mut Database) -> Result<()> {
        let storage = Storage::read(db).await?;
        let mut next = self.checkpoint.clone();
        let impatience = db.engine.impatience();
        db.run_all(impatience.to_vec()).await?;
        for table in &self.tables {
            let Some(progress) = next.tables.get_mut(table.name()) else {
                continue;
            };
            match watch(db, table, &storage, progress).await {
                Err(error) if error.is::<LockTimeout>() => {}
                outcome => outcome?,
            }
        }
        if !impatience.is_empty() {
            db.run_all(db.engine.setup()).await?;
        }
        if next != self.checkpoint {
            self.checkpoint.replace(db, &next).await?;
            self.checkpoint = next;
        }
        Ok(())
    }
}

async fn watch(
    db: &mut Database,
    table: &Mapped,
    storage: &Storage,
    progress: &mut TableProgress,
) -> Result<()> {
    let files = storage
        .fingerprint(db, db.engine.triggers().files(), &table.plan.target)
        .await?;
    let has_rows = table.has_rows(db).await?;
    let is_moved = !progress.files.is_empty() && progress.files != files;
    if (is_moved || (progress.has_rows && !has_rows)) && !progress.awaits_first_page() {
        progress.request_comparison(Doubt::Unexplained);
    }
    progress.files = files;
    progress.has_rows = has_rows;
    Ok(())
}
