//! Follows the rows whose cursor is NULL, as where only an update sets it. No window holds them, so all are read each time.

use std::{collections::HashSet, time::Instant};

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::{Database, database::COUNT, engine::Shape, value::Row};

/// The first reading takes at most so many rows for new. Beyond that, it is cheaper for subscribers to compare the table.
const MAX_AT_FIRST: u64 = 10_000;

pub(super) struct NullCursorRows {
    /// The digests of the rows at the last reading.
    seen: Option<HashSet<u64>>,
    read_at: Instant,
}

impl NullCursorRows {
    pub(super) fn new() -> Self {
        Self {
            seen: None,
            read_at: Instant::now(),
        }
    }

    /// Hands `each` the rows that are new or changed. Returns false if it has passed some over. The cursor is the shape's first
    /// column. Readings take at most a twentieth of the time.
    pub(super) async fn read(
        &mut self,
        db: &mut Database,
        shape: Shape<'_>,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<bool> {
        let began = Instant::now();
        if self.read_at > began {
            return Ok(true);
        }
        let engine = db.engine;
        let query = |selected: &str| {
            format!(
                "SELECT {selected} FROM {} kept WHERE {} IS NULL",
                shape.table,
                engine.stored(&shape.columns[0])
            )
        };
        let is_told = self.seen.is_some() || db.number(query(COUNT)).await? <= MAX_AT_FIRST;
        let before = self.seen.take().unwrap_or_default();
        let mut seen = HashSet::new();
        let mut rows = db.read(shape, query(&shape.selected(engine)).into());
        while let Some(row) = rows.try_next().await? {
            let digest = shape.row_digest(&row, engine) as u64;
            if seen.insert(digest) && is_told && !before.contains(&digest) {
                each(row)?;
            }
        }
        self.seen = Some(seen);
        self.read_at = Instant::now() + began.elapsed() * 20;
        Ok(is_told)
    }
}
