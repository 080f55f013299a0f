//! Stores a batch of rows: adds the new, changes those that differ, and leaves the rest alone.
//!
//! It compares for itself and uses no engine's upsert. MariaDB's would overwrite a row that collides
//! on another unique column, or whose key differs only in letter case. Here the insert fails instead.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::{
    Database,
    database::plainly,
    engine::Shape,
    fit::interpret,
    value::{Row, Value},
};

#[derive(Debug, Default)]
pub(crate) struct Written {
    pub(crate) added: u64,
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// The place of each row that the database would not take, and its reason.
    pub(crate) refused: Vec<(usize, String)>,
}

impl Database {
    /// A row that is refused keeps no other out. Of two rows with one key, the later wins.
    pub(crate) async fn write(&mut self, shape: Shape<'_>, rows: &[Row]) -> Result<Written> {
        let (mut written, mut parts) =
            (Written::default(), Vec::from_iter((!rows.is_empty()).then_some(0..rows.len())));
        while let Some(part) = parts.pop() {
            self.run(self.engine.begin()).await?;
            match self.write_all(shape, &rows[part.clone()]).await {
                Ok((added, changed)) => {
                    written.added += added as u64;
                    written.changed += changed as u64;
                    written.unchanged += (part.len() - added - changed) as u64;
                }
                Err(error) if is_about_a_row(&error) => {
                    // After a failed COMMIT there may be nothing to roll back.
                    let _ = self.run("ROLLBACK").await;
                    match part.len() {
                        1 => written.refused.push((part.start, plainly(error.into()).to_string())),
                        length => parts
                            .extend([part.start + length / 2..part.end, part.start..part.start + length / 2]),
                    }
                }
                Err(error) => return Err(plainly(error.into())),
            }
        }
        Ok(written)
    }

    /// Commits, and returns how many were added and how many changed.
    async fn write_all(&mut self, shape: Shape<'_>, rows: &[Row]) -> sqlx::Result<(usize, usize)> {
        let key = |row: &Row| key(shape, row);
        let (mut new, mut changed): (Vec<&Row>, Vec<&Row>) = (rows.iter().collect(), Vec::new());
        if !shape.key.is_empty() {
            let mut latest: HashMap<_, _> =
                rows.iter().enumerate().map(|(place, row)| (key(row), place)).collect();
            for lookup in self.engine.lookup(shape, &new) {
                let found: Vec<Row> = self.engine.query(lookup).try_collect().await?;
                for stored in found {
                    let cells = stored.into_iter().zip(shape.columns);
                    let stored: Row = cells
                        .map(|(value, column)| {
                            interpret(self.engine.decoder()(value, &column.kind), &column.kind)
                        })
                        .collect();
                    let row = latest.remove(&key(&stored)).map(|place| &rows[place]);
                    changed.extend(
                        row.filter(|row| !row.iter().zip(&stored).all(|(ours, theirs)| ours.is(theirs))),
                    );
                }
            }
            let mut places = Vec::from_iter(latest.into_values());
            places.sort_unstable();
            new = places.into_iter().map(|place| &rows[place]).collect();
        }
        let updates = if changed.is_empty() { Vec::new() } else { self.engine.update(shape, &changed) };
        let inserts = if new.is_empty() { Vec::new() } else { self.engine.insert(shape, &new) };
        for statement in updates.into_iter().chain(inserts).chain(["COMMIT".to_owned().into()]) {
            self.engine.execute(statement).await?;
        }
        Ok((new.len(), changed.len()))
    }
}

/// The same for rows whose keys are equal, as the decimals 1.0 and 1.00 are.
pub(crate) fn key(shape: Shape, row: &Row) -> Vec<String> {
    let identity = |&place: &usize| match &row[place] {
        Value::Decimal(number) => number.normalized().to_string(),
        value => value.to_string(),
    };
    shape.key.iter().map(identity).collect()
}

/// Whether the data is at fault, and not the connection, the rights or the disk.
fn is_about_a_row(error: &sqlx::Error) -> bool {
    let Some(code) = error.as_database_error().and_then(|said| said.code()) else { return false };
    match code.parse::<u32>() {
        // SQLite's TOOBIG, CONSTRAINT and MISMATCH.
        Ok(number) if code.len() < 5 => matches!(number & 0xff, 18..=20),
        // By SQLSTATE: a warning made an error, bad data, a constraint, too large for an index, and a trigger's refusal.
        _ => ["01", "22", "23", "54", "P0", "45"].iter().any(|class| code.starts_with(class)),
    }
}
