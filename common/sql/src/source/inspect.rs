//! What may keep a share's rows from arriving, though nothing fails.

use anyhow::Result;
use towpath_config::{Capture, TableShare};

use super::shared::Shared;
use crate::{Access, Database, database::about};

/// For each table that has rows which its key does not tell apart. It may read whole tables.
pub async fn key_faults(settings: &TableShare) -> Result<Vec<String>> {
    let (mut db, mut faults) =
        (Database::open(settings.database.with_password(), Access::Read).await?, Vec::new());
    for table in &settings.tables {
        let found = Shared::describe(&mut db, table).await?.key_faults(&mut db).await?;
        faults.extend(found.iter().map(|fault| format!("table {}: {fault}", table.name)));
    }
    Ok(faults)
}

/// What its owner should know, and may be content with.
pub async fn warnings(settings: &TableShare) -> Result<Vec<String>> {
    let (mut db, mut all) =
        (Database::open(settings.database.with_password(), Access::Read).await?, Vec::new());
    for table in &settings.tables {
        let (shared, mut warnings) = (Shared::describe(&mut db, table).await?, Vec::new());
        if table.capture == Capture::Triggers {
            let spots = db.texts(about(db.engine.triggers().blind_spots(), &shared.table.name)).await?;
            warnings.extend(spots.iter().map(|spot| {
                format!("{spot}; `towpath verify --repair` at the subscriber mends what that leaves")
            }));
        }
        if !shared.has_indexed_key() {
            warnings.push(format!(
                "a large table or view is slow unless its rows can be found by an index on {}",
                shared.heading.key.join(", ")
            ));
        }
        all.extend(warnings.iter().map(|warning| format!("table {}: {warning}", table.name)));
    }
    if db.engine.name() == "sqlite" && db.texts("PRAGMA journal_mode").await? != ["wal"] {
        all.push("writers must wait while Towpath reads; give them a busy timeout, or run PRAGMA journal_mode = WAL".into());
    }
    Ok(all.into_iter().chain(db.caveat().map(String::from)).collect())
}
