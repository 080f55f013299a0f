//! Opens a target: reads the feed's checkpoint, prepares each wanted table, and checks that no
//! other feed writes the same rows.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towpath_config::TableMapping;
use towpath_sql::Database;
use towpath_sql::message::section::TableSection;
use towpath_sql::table::TableName;
use towpath_wire::{StreamOffset, cause};

use super::checkpoint::{FeedCheckpoint, OtherFeeds};
use super::mapped::MappedTable;
use super::prepare::{PreparedTable, TableHistory, prepare_table};
use super::settings::TargetSettings;
use super::tables::FollowedTables;
use crate::sink::database::write::TableRules;

/// A table of the share that the subscription wants.
struct WantedTable<'a> {
    heading: &'a TableSection,
    mapping: TableMapping,
    target: TableName,
}

/// Prepares the tables that the source has described at `offset`, and stores the checkpoint for
/// them.
pub(super) async fn open_tables(
    db: &mut Database,
    settings: &TargetSettings<'_>,
    offered: Vec<TableSection>,
    offset: &StreamOffset,
) -> Result<(FollowedTables, FeedCheckpoint)> {
    let wanted = wanted_tables(settings, &offered)?;
    let feed = FeedCheckpoint::feed_key(settings.node, settings.share, settings.subscription);
    let mut checkpoint = FeedCheckpoint::open(db, feed, offset).await?;
    let other_feeds = checkpoint.other_feeds(db).await?;
    record_intent(db, &mut checkpoint, &wanted).await?;
    let prepared = prepare_all(db, settings, wanted, &checkpoint, &other_feeds).await?;

    let subjects = Vec::from_iter(prepared.iter().map(|table| table.mapped.subject()));
    let (rules, ancestry) = TableRules::read(db, &subjects, &other_feeds.targets).await?;
    let mut next = checkpoint.clone();
    next.tables.clear();
    let mut tables = Vec::new();
    for (PreparedTable { mapped, is_altered }, rules) in prepared.into_iter().zip(rules) {
        let table = MappedTable { rules, ..mapped };
        let before = checkpoint.tables.get(table.name()).cloned();
        let progress = table
            .updated_progress(db, before, is_altered, settings.state_created_at)
            .await?;
        next.tables.insert(table.name().to_owned(), progress);
        tables.push(Arc::new(table));
    }
    claim_rows(db, settings, &mut checkpoint, next).await?;

    let tables = FollowedTables {
        share: settings.share.clone(),
        mapped: ancestry.parents_first(tables),
        offered,
        planned_at: offset.seq,
    };
    Ok((tables, checkpoint))
}

fn wanted_tables<'a>(
    settings: &TargetSettings,
    offered: &'a [TableSection],
) -> Result<Vec<WantedTable<'a>>> {
    let names = Vec::from_iter(offered.iter().map(|heading| heading.table.as_str()));
    let mappings = settings.into.mappings(settings.share, &names);
    let mut mappings = mappings.map_err(anyhow::Error::msg)?;
    let mut wanted = Vec::new();
    for heading in offered {
        if let Some(mapping) = mappings.remove(&heading.table) {
            let target = TableName::parse(&heading.table).mapped_by(&mapping);
            wanted.push(WantedTable {
                heading,
                mapping,
                target,
            });
        }
    }
    Ok(wanted)
}

/// Records which tables the feed will write, and which of them it will create.
///
/// This comes before any table is created. Otherwise a failure in between would leave a table that
/// looks like a user's.
async fn record_intent(
    db: &mut Database,
    checkpoint: &mut FeedCheckpoint,
    wanted: &[WantedTable<'_>],
) -> Result<()> {
    let mut next = checkpoint.clone();
    next.wanted.clear();
    for WantedTable { target, .. } in wanted {
        next.wanted.insert(target.to_string());
        if db.describe(target).await?.is_none() {
            next.created.insert(target.to_string());
        }
    }
    checkpoint.advance(db, next).await
}

async fn prepare_all(
    db: &mut Database,
    settings: &TargetSettings<'_>,
    wanted: Vec<WantedTable<'_>>,
    checkpoint: &FeedCheckpoint,
    other_feeds: &OtherFeeds,
) -> Result<Vec<PreparedTable>> {
    let mut prepared: Vec<PreparedTable> = Vec::new();
    for WantedTable {
        heading,
        mapping,
        target,
    } in wanted
    {
        let name = target.to_string();
        let history = TableHistory {
            progress: checkpoint.tables.get(&heading.table),
            is_created: checkpoint.created.contains(&name) || other_feeds.created.contains(&name),
            has_other_writer: other_feeds
                .targets
                .iter()
                .any(|other| other.may_be(&target)),
        };
        let table = prepare_table(db, settings, heading.clone(), mapping, history)
            .await
            .with_context(|| cause!("in-table", "table {table}", table = heading.table))?;
        let overlaps = |earlier: &PreparedTable| earlier.mapped.has_rows_of(&table.mapped);
        ensure!(
            !prepared.iter().any(overlaps),
            cause!(
                "two-tables-into-one",
                "two tables go into {table}; tell their rows apart by a constant column",
                table = table.mapped.plan.target
            )
        );
        prepared.push(table);
    }
    Ok(prepared)
}

/// Stores the checkpoint `next`, and fails if another feed writes the same rows.
///
/// A new feed checks before it stores too. So it leaves no claim that would stop the feed which was
/// there first. Two feeds that start together both stop.
async fn claim_rows(
    db: &mut Database,
    settings: &TargetSettings<'_>,
    checkpoint: &mut FeedCheckpoint,
    next: FeedCheckpoint,
) -> Result<()> {
    let running: Vec<String> = settings
        .running
        .iter()
        .map(|(subscription, share)| FeedCheckpoint::feed_key(settings.node, share, subscription))
        .collect();
    if checkpoint.tables.is_empty() {
        next.require_own_rows(db, &running).await?;
    }
    checkpoint.advance(db, next).await?;
    checkpoint.require_own_rows(db, &running).await
}
