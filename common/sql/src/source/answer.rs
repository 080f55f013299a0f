//! Reads what a subscriber asks for, other than changes.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use towpath_config::TableShare;
use towpath_wire::Want;

use super::{Source, shared::Shared};
use crate::{
    Access, Database,
    cell::Cell,
    page::Budget,
    section::Packer,
    sums::{self, Lens, Sums},
};

const PAGE: Budget = Budget { rows: 10_000, bytes: 4 << 20 };
const MOST_KEYS: usize = 10_000;

pub struct Answer {
    pub tables: Vec<u8>,
    /// There is more than this holds.
    pub next: Option<String>,
}

impl Source {
    pub(super) async fn answer(&mut self, want: &Want) -> Result<Answer> {
        let named = |name: &str| {
            self.tables
                .iter()
                .map(|(shared, _)| shared)
                .find(|shared| shared.settings.name == name)
                .context(no_table(name))
        };
        let (mut packer, mut next) = (Packer::default(), None);
        let mut put = |packer: &mut Packer, shared: &Shared, row| match shared.cells(row) {
            Ok(cells) => packer.put(&shared.heading, &[], cells),
            Err(why) => drop(self.passed_over.insert(shared.settings.name.clone(), why)),
        };
        match want {
            Want::Tables => {
                for (shared, _) in &self.tables {
                    packer.section(&shared.heading, &[]).capture =
                        Some(shared.settings.capture.word().into());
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
                next = self.db.page(shared.shape(), &[], from.as_deref(), PAGE, each).await?;
            }
            Want::Keys { table, keys } => {
                ensure!(keys.len() <= MOST_KEYS, "at most {MOST_KEYS} keys can be asked for at once");
                let shared = named(table)?;
                let (shape, cells) =
                    (shared.shape(), |key: &Cell| key.as_array().cloned().unwrap_or_default());
                let rows = keys.iter().map(|key| shape.read_key(cells(key))).collect::<Result<Vec<_>>>()?;
                let mut unmet: HashMap<_, _> =
                    rows.iter().map(|row| shape.key_digest(row)).zip(keys).collect();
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
                        } else if shared.selects(&row) && unmet.remove(&shape.key_digest(&row)).is_some() {
                            put(&mut packer, shared, row);
                        }
                    }
                }
                unmet
                    .into_values()
                    .filter(|_| next.is_none())
                    .for_each(|key| packer.remove(&shared.heading, &[], cells(key)));
            }
            Want::Changes { .. } | Want::Sums { .. } => bail!("that is not read in a round"),
        }
        Ok(Answer { tables: packer.take()?.tables, next })
    }
}

fn no_table(name: &str) -> String {
    format!("the share has no table {:.200}", format!("{name:?}"))
}

/// It takes long and need not be exact, so it has a connection of its own.
pub async fn sums(
    settings: &TableShare,
    table: &str,
    from: Option<&str>,
    lens: &Cell,
    buckets: Option<&[u16]>,
) -> Result<Answer> {
    let table = settings.tables.iter().find(|shared| shared.name == table).context(no_table(table))?;
    let mut db = Database::open(settings.database.with_password(), Access::Read).await?;
    let shared = Shared::describe(&mut db, table).await?;
    let plan = serde_json::from_value::<Lens>(lens.clone())
        .context("the lens breaks the format")?
        .plan(&shared.heading)?;
    let (shape, mut sums) = (shared.shape(), Sums::default());
    let each = |row| {
        if shared.selects(&row) && plan.selects(&row) {
            // A row that cannot be mapped matches nothing in the target.
            let unmapped = |_| {
                (
                    plan.map_key(&row).map_or(shape.key_digest(&row), |key| plan.shape().key_digest(&key))
                        as u64,
                    1,
                )
            };
            sums.add(
                plan.map(&row).map_or_else(unmapped, |mapped| sums::digests(&plan, &mapped)),
                buckets,
                || shape.key_cells(&row),
            );
        }
        Ok(())
    };
    let next = db.page(shape, &[], from, Sums::budget(buckets), each).await?;
    Ok(Answer { tables: serde_json::to_vec(&sums)?, next })
}
