//! Computes checksums of a table's rows by bucket, for a subscriber that verifies its copy.

use anyhow::{Context, Result};
use towpath_config::TableShareConfig;
use towpath_sql::message::sums::{self, Projection, SumsPage};
use towpath_sql::value::cell::JsonCell;
use towpath_sql::{Database, OpenMode};
use towpath_wire::cause;

use super::published_table::PublishedTable;
use super::row_queries::{EncodedRows, no_such_table};
use super::state::CaptureState;
use super::{bookmark, column_check};

/// A subscriber's request for the checksums of one page of a table.
pub(crate) struct ChecksumQuery<'a> {
    pub(crate) table: &'a str,
    /// The bookmark at which the previous page ended.
    pub(crate) from: Option<&'a str>,
    /// How the subscriber filters and maps the rows. The checksums are of the mapped rows.
    pub(crate) projection: &'a JsonCell,
    /// If set, the rows in these buckets are listed one by one.
    pub(crate) buckets: Option<&'a [u16]>,
}

/// Runs the query on a connection of its own, because it takes long and needs no exact offset.
/// `state` is what the share's journal has stored.
pub(crate) async fn read_checksums(
    config: &TableShareConfig,
    state: Option<&str>,
    query: ChecksumQuery<'_>,
) -> Result<EncodedRows> {
    let state = CaptureState::from_json(state)?;
    let secret = state.secret.as_ref();
    let table_config = config
        .tables
        .iter()
        .find(|table| table.name == query.table)
        .context(no_such_table(query.table))?;
    let mut db = Database::open(config.database.with_password(), OpenMode::Read).await?;
    let table = PublishedTable::describe(&mut db, table_config).await?;
    column_check::check(&mut db, &table, state.column_names_of(query.table)).await?;

    let from = match query.from {
        Some(from) => {
            Some(bookmark::unseal(from, &table, secret).with_context(bookmark::secret_lost)?)
        }
        None => None,
    };
    let projection: Projection = serde_json::from_value(query.projection.clone())
        .with_context(|| cause!("lens-breaks-format", "the lens breaks the format"))?;
    let plan = projection.plan(&table.heading)?;

    let shape = table.shape();
    let buckets = query.buckets;
    let mut checksums = SumsPage::default();
    let is_wanted = |row: &_| table.selects(row) && plan.selects(row);
    let add_row = |row| {
        if !is_wanted(&row) {
            return Ok(());
        }
        let digests = match plan.map(&row) {
            Ok(mapped) => sums::digests(&plan, &mapped),
            Err(_) => {
                // A row that cannot be mapped gets a digest that matches nothing in the target.
                let key_digest = match plan.map_key(&row) {
                    Ok(key) => plan.shape().key_digest(&key),
                    Err(_) => shape.key_digest(&row),
                };
                (key_digest as u64, 1)
            }
        };
        checksums.add(digests, buckets, || shape.key_cells(&row));
        Ok(())
    };
    let end = db
        .page(
            shape,
            &[],
            from.as_deref(),
            SumsPage::budget(buckets),
            add_row,
        )
        .await?;

    // After the last page, the rows are counted without using their keys. So the count does not
    // share a blind spot of the pages.
    if end.is_none() && buckets.is_none() {
        let mut filtered_columns = Vec::from_iter(table.condition_columns());
        filtered_columns.extend(plan.filtered_reads());
        checksums.count = Some(db.count(shape, &[], &filtered_columns, is_wanted).await?);
    }
    let next = end
        .map(|end| bookmark::seal(end, &table, secret))
        .transpose()?;
    Ok(EncodedRows {
        tables: serde_json::to_vec(&checksums)?,
        next,
    })
}
