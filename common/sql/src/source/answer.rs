//! Reads what a subscriber asks for, other than changes.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use towpath_config::TableShare;
use towpath_wire::{Cause, Want, cause, trust::Secret};

use super::{CaptureState, Source, layout, shared::PublishedTable};
use crate::{
    Access, Database,
    cell::Cell,
    page::Budget,
    section::Packer,
    sums::{self, Lens, Sums},
};

const PAGE: Budget = Budget {
    rows: 10_000,
    bytes: 4 << 20,
};
/// How many rows one request may name.
pub const MOST_KEYS: usize = 10_000;

pub struct EncodedRows {
    pub tables: Vec<u8>,
    /// There is more than this holds.
    pub next: Option<String>,
}

impl Source {
    pub(super) async fn answer(&mut self, want: &Want) -> Result<EncodedRows> {
        let named = |name: &str| {
            self.tables
                .iter()
                .map(|table| &table.shared)
                .find(|shared| shared.settings.name == name)
                .context(no_table(name))
        };
        let (mut packer, mut next) = (Packer::default(), None);
        let mut put = |packer: &mut Packer, shared: &PublishedTable, row| match shared.cells(row) {
            Ok(cells) => packer.put(&shared.heading, &[], cells),
            Err(why) => drop(self.skipped_rows.insert(shared.settings.name.clone(), why)),
        };
        match want {
            Want::Tables => {
                let whole = self
                    .tables
                    .iter()
                    .map(|table| &table.shared)
                    .filter(|shared| shared.conditions.is_empty());
                for shared in self.tables.iter().map(|table| &table.shared) {
                    let parents = whole
                        .clone()
                        .filter(|parent| shared.table.points_to(&parent.table.name));
                    let section = packer.section(&shared.heading, &[]);
                    section.capture = Some(shared.settings.capture.word().into());
                    section.parents = parents.map(|parent| parent.settings.name.clone()).collect();
                }
            }
            Want::Page { table, from } => {
                let shared = named(table)?;
                let each = |row| {
                    if shared.selects(&row) {
                        put(&mut packer, shared, row);
                    }
                    Ok(())
                };
                // A load that began under a lost secret begins again.
                let secret = self.state.secret.as_ref();
                let from = from
                    .as_deref()
                    .and_then(|from| unsealed(from, shared, secret));
                let end = self
                    .db
                    .page(shared.shape(), &[], from.as_deref(), PAGE, each)
                    .await?;
                next = end.map(|end| sealed(end, shared, secret)).transpose()?;
            }
            Want::Keys { table, keys } => {
                ensure!(
                    keys.len() <= MOST_KEYS,
                    cause!(
                        "too-many-keys",
                        "at most {limit} keys can be asked for at once",
                        limit = MOST_KEYS
                    )
                );
                let shared = named(table)?;
                let (shape, cells) = (shared.shape(), |key: &Cell| {
                    key.as_array().cloned().unwrap_or_default()
                });
                let rows = keys
                    .iter()
                    .map(|key| shape.read_key(cells(key)))
                    .collect::<Result<Vec<_>>>()?;
                let mut unmet: HashMap<_, _> = rows
                    .iter()
                    .map(|row| shape.key_digest(row))
                    .zip(keys)
                    .collect();
                'full: for lookup in if rows.is_empty() {
                    Vec::new()
                } else {
                    self.db.engine.lookup(shape, &Vec::from_iter(&rows))
                } {
                    let mut found = self.db.read(shape, lookup);
                    while let Some(row) = found.try_next().await? {
                        if packer.weight > PAGE.bytes {
                            next = Some(String::new());
                            break 'full;
                        } else if shared.selects(&row)
                            && unmet.remove(&shape.key_digest(&row)).is_some()
                        {
                            put(&mut packer, shared, row);
                        }
                    }
                }
                unmet
                    .into_values()
                    .filter(|_| next.is_none())
                    .for_each(|key| packer.remove(&shared.heading, &[], cells(key)));
            }
            Want::Changes { .. } | Want::Sums { .. } => {
                bail!(cause!("not-read-in-round", "that is not read in a round"))
            }
        }
        Ok(EncodedRows {
            tables: packer.take()?.tables,
            next,
        })
    }
}

fn no_table(name: &str) -> Cause {
    cause!(
        "share-lacks-table",
        "the share has no table {table}",
        table = format!("{:.200}", format!("{name:?}"))
    )
}

fn starting() -> Cause {
    cause!("share-starting", "the share is starting anew; try again")
}

/// A page may end at a row that `only` withholds, and its bookmark has that row's key.
fn sealed(bookmark: String, shared: &PublishedTable, secret: Option<&Secret>) -> Result<String> {
    Ok(if shared.conditions.is_empty() {
        bookmark
    } else {
        secret.with_context(starting)?.seal(&bookmark)
    })
}

/// A bookmark of the subscriber's own making would let it find out where the withheld rows lie.
fn unsealed(from: &str, shared: &PublishedTable, secret: Option<&Secret>) -> Option<String> {
    if Secret::has_sealed(from) || !shared.conditions.is_empty() {
        secret?.unseal(from)
    } else {
        Some(from.to_owned())
    }
}

/// The fields of a [`Want::Sums`].
pub struct ChecksumQuery<'a> {
    pub table: &'a str,
    pub from: Option<&'a str>,
    pub lens: &'a Cell,
    pub buckets: Option<&'a [u16]>,
}

/// It takes long and need not be exact, so it has a connection of its own. `memory` is what the share's journal remembers.
pub async fn read_checksums(
    settings: &TableShare,
    memory: Option<&str>,
    summing: ChecksumQuery<'_>,
) -> Result<EncodedRows> {
    let ChecksumQuery {
        table,
        from,
        lens,
        buckets,
    } = summing;
    let CaptureState {
        secret, layouts, ..
    } = memory
        .map(serde_json::from_str)
        .transpose()?
        .unwrap_or_default();
    let table = settings
        .tables
        .iter()
        .find(|shared| shared.name == table)
        .context(no_table(table))?;
    let mut db = Database::open(settings.database.with_password(), Access::Read).await?;
    let shared = PublishedTable::describe(&mut db, table).await?;
    layout::check(
        &mut db,
        &shared,
        layouts.get(&table.name).map_or(&[], Vec::as_slice),
    )
    .await?;
    let from = from
        .map(|from| unsealed(from, &shared, secret.as_ref()).with_context(starting))
        .transpose()?;
    let plan = serde_json::from_value::<Lens>(lens.clone())
        .with_context(|| cause!("lens-breaks-format", "the lens breaks the format"))?
        .plan(&shared.heading)?;
    let (shape, mut sums) = (shared.shape(), Sums::default());
    let is_wanted = |row: &_| shared.selects(row) && plan.selects(row);
    let each = |row| {
        if is_wanted(&row) {
            // A row that cannot be mapped matches nothing in the target.
            let unmapped = |_| {
                (
                    plan.map_key(&row)
                        .map_or(shape.key_digest(&row), |key| plan.shape().key_digest(&key))
                        as u64,
                    1,
                )
            };
            sums.add(
                plan.map(&row)
                    .map_or_else(unmapped, |mapped| sums::digests(&plan, &mapped)),
                buckets,
                || shape.key_cells(&row),
            );
        }
        Ok(())
    };
    let end = db
        .page(shape, &[], from.as_deref(), Sums::budget(buckets), each)
        .await?;
    if end.is_none() && buckets.is_none() {
        let needed = Vec::from_iter(
            shared
                .conditions
                .iter()
                .map(|(at, _)| *at)
                .chain(plan.filtered_reads()),
        );
        sums.count = Some(db.count(shape, &[], &needed, is_wanted).await?);
    }
    let next = end
        .map(|end| sealed(end, &shared, secret.as_ref()))
        .transpose()?;
    Ok(EncodedRows {
        tables: serde_json::to_vec(&sums)?,
        next,
    })
}
