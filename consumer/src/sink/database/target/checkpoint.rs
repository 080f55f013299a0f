//! A feed's checkpoint: how far it has come in the share's journal, and the state of its tables.
//!
//! The checkpoint is a row in the target database, so it commits, and is restored, together with
//! the rows. The rows of other feeds in the same table show who else writes this database.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_sql::Database;
use towpath_sql::database::metadata_table::{MetadataTable, with_texts};
use towpath_sql::table::TableName;
use towpath_wire::{Cause, Name, ShareId, StreamOffset, cause};

use super::progress::TableProgress;

/// The table of checkpoints. Its columns are a feed's key, its offset, and a [`StoredCheckpoint`].
pub(super) const CHECKPOINTS: MetadataTable = MetadataTable {
    table: "towpath_positions",
    columns: &["feed", "mark", "standing"],
};
const FORMAT_VERSION: u32 = 1;

/// One feed's checkpoint. To change it, change a clone and give that to [`Self::advance`].
#[derive(Clone, PartialEq)]
pub(super) struct FeedCheckpoint {
    /// See [`Self::feed_key`].
    feed: String,
    /// All batches up to this offset are applied.
    pub(super) offset: StreamOffset,
    /// The state of each table, by the source's name for it.
    pub(super) tables: BTreeMap<String, TableProgress>,
    /// The target tables that this feed has created, or is about to create.
    pub(super) created: BTreeSet<String>,
    /// The target tables that this feed last intended to write. They are recorded for `towpath
    /// check`, which cannot ask the source.
    pub(super) wanted: BTreeSet<String>,
    /// How many writes have applied rows from a comparison. Such a write does not move the offset.
    pub(super) compared_writes: u64,
}

/// The JSON part of a checkpoint's row.
#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    #[serde(rename = "v")]
    version: u32,
    tables: BTreeMap<String, TableProgress>,
    #[serde(rename = "made")]
    created: Option<BTreeSet<String>>,
    #[serde(default)]
    wanted: BTreeSet<String>,
    #[serde(default)]
    compared_writes: u64,
}

/// The tables of the other feeds that write the same database.
#[derive(Default)]
pub(super) struct OtherFeeds {
    pub(super) targets: Vec<TableName>,
    pub(super) created: BTreeSet<String>,
}

/// The parts of a [`FeedCheckpoint::feed_key`].
struct FeedKeyParts<'a> {
    node: &'a str,
    share: &'a str,
    subscription: &'a str,
}

impl FeedCheckpoint {
    /// The key of a feed's row.
    pub(super) fn feed_key(node: &Name, share: &ShareId, subscription: &str) -> String {
        format!("{node} {share} {subscription}")
    }

    /// Reads a feed's checkpoint. A new feed gets one at `offset`, and the table is created if it
    /// is missing.
    pub(super) async fn open(
        db: &mut Database,
        feed: String,
        offset: &StreamOffset,
    ) -> Result<Self> {
        CHECKPOINTS.create_if_missing(db).await.with_context(|| {
            cause!(
                "cannot-make-table",
                "cannot make the table {table}",
                table = CHECKPOINTS.table
            )
        })?;
        match CHECKPOINTS.get(db, &feed).await? {
            Some(row) => Self::parse(feed, &row[0], &row[1]),
            None => Self::insert(db, feed, offset).await,
        }
    }

    async fn insert(db: &mut Database, feed: String, offset: &StreamOffset) -> Result<Self> {
        let new = Self {
            feed,
            offset: offset.clone(),
            tables: BTreeMap::new(),
            created: BTreeSet::new(),
            wanted: BTreeSet::new(),
            compared_writes: 0,
        };
        let sql = format!("INSERT INTO {} VALUES (?, ?, ?)", CHECKPOINTS.table);
        let insert = with_texts(
            db.dialect,
            &sql,
            &[&new.feed, &offset.to_string(), &new.to_json()?],
        );
        db.run(insert).await?;
        Ok(new)
    }

    fn parse(feed: String, offset: &str, json: &str) -> Result<Self> {
        let stored = serde_json::from_str::<StoredCheckpoint>(json).ok();
        let (offset, stored) = parse_offset(offset).zip(stored).with_context(|| {
            cause!(
                "position-row-damaged",
                "the row {row} of {table} is damaged; delete it",
                row = format!("{feed:?}"),
                table = CHECKPOINTS.table
            )
        })?;
        ensure!(
            stored.version == FORMAT_VERSION,
            cause!(
                "position-of-later-release",
                "a later release of Towpath wrote {table}; run that release or a newer one",
                table = CHECKPOINTS.table
            )
        );
        Ok(Self {
            feed,
            offset,
            created: stored.created_tables(),
            tables: stored.tables,
            wanted: stored.wanted,
            compared_writes: stored.compared_writes,
        })
    }

    fn to_json(&self) -> Result<String> {
        let stored = StoredCheckpoint {
            version: FORMAT_VERSION,
            tables: self.tables.clone(),
            created: Some(self.created.clone()),
            wanted: self.wanted.clone(),
            compared_writes: self.compared_writes,
        };
        Ok(serde_json::to_string(&stored)?)
    }

    /// Stores `next`, and then becomes it. This is for use outside a transaction.
    pub(super) async fn advance(&mut self, db: &mut Database, next: Self) -> Result<()> {
        self.replace(db, &next).await?;
        *self = next;
        Ok(())
    }

    /// Replaces this checkpoint by `next` in the database.
    ///
    /// Fails unless the database still has this offset, which it may not after a restore.
    pub(super) async fn replace(&self, db: &mut Database, next: &Self) -> Result<()> {
        let old_offset = self.offset.to_string();
        let new_offset = next.offset.to_string();
        let has_new_json = next.tables != self.tables
            || next.created != self.created
            || next.wanted != self.wanted
            || next.compared_writes != self.compared_writes;
        let json = has_new_json.then(|| next.to_json()).transpose()?;
        let set_json = if has_new_json { "standing = ?, " } else { "" };
        let table = CHECKPOINTS.table;
        let sql = format!("UPDATE {table} SET {set_json}mark = ? WHERE feed = ? AND mark = ?");
        let mut values = Vec::from_iter(json.as_deref());
        values.extend([new_offset.as_str(), &self.feed, &old_offset]);
        match db.run(with_texts(db.dialect, &sql, &values)).await? {
            1 => Ok(()),
            // Some ODBC drivers do not count a row that stays as it was.
            0 if !has_new_json && old_offset == new_offset => self.check(db).await,
            _ => bail!(checkpoint_moved()),
        }
    }

    /// Fails unless the database still has this offset.
    pub(super) async fn check(&self, db: &mut Database) -> Result<()> {
        let row = CHECKPOINTS.get(db, &self.feed).await?;
        let is_unmoved = row.is_some_and(|row| row[0] == self.offset.to_string());
        ensure!(is_unmoved, checkpoint_moved());
        Ok(())
    }

    pub(super) async fn other_feeds(&self, db: &mut Database) -> Result<OtherFeeds> {
        let others = read_stored(db, |feed| feed != self.feed).await?;
        let created = others
            .iter()
            .flat_map(|(_, stored)| stored.created_tables())
            .collect();
        Ok(OtherFeeds {
            targets: targets(&others),
            created,
        })
    }

    /// The tables that the feeds of one subscription save into.
    pub(super) async fn targets_of(
        db: &mut Database,
        node: &Name,
        subscription: &str,
    ) -> Result<Vec<TableName>> {
        let is_of_subscription = |feed: &str| {
            FeedKeyParts::of(feed)
                .is_some_and(|key| key.node == node.as_str() && key.subscription == subscription)
        };
        let feeds = read_stored(db, is_of_subscription).await?;
        let wanted = feeds
            .iter()
            .flat_map(|(_, stored)| &stored.wanted)
            .map(|name| TableName::parse(name));
        Ok(wanted.chain(targets(&feeds)).collect())
    }

    /// Fails if a feed of another share writes rows that cannot be told from this feed's.
    ///
    /// A feed of this node counts only if its key is among `running`.
    pub(super) async fn require_own_rows(
        &self,
        db: &mut Database,
        running: &[String],
    ) -> Result<()> {
        let own = FeedKeyParts::of(&self.feed).expect("`feed_key` has made it of three parts");
        for (feed, stored) in read_stored(db, |_| true).await? {
            let Some(FeedKeyParts { node, share, .. }) = FeedKeyParts::of(&feed) else {
                continue;
            };
            if share == own.share || (node == own.node && !running.contains(&feed)) {
                continue;
            }
            let clashes =
                |table: &&TableProgress| stored.tables.values().any(|other| table.overlaps(other));
            if let Some(TableProgress { target, .. }) = self.tables.values().find(clashes) {
                bail!(cause!(
                    "rows-clash",
                    "it clashes with {share}, which the node {node} saves into {target} too, and each would \
                     overwrite the other's rows. Give them tables of their own; or add a text column \
                     `origin`, and give both constants = {constants}. If that subscription is no more, delete \
                     the row {row} from {table}",
                    share,
                    node,
                    target,
                    constants = r#"{ origin = "{source}.{share}" }"#,
                    row = format!("{feed:?}"),
                    table = CHECKPOINTS.table
                ));
            }
        }
        Ok(())
    }

    /// Whether another node, or a feed of another share, writes rows of the same scope.
    pub(super) async fn has_other_writer(&self, db: &mut Database, scope: &str) -> Result<bool> {
        let own = node_and_share(&self.feed);
        let others = read_stored(db, |feed| node_and_share(feed) != own).await?;
        let mut tables = others.iter().flat_map(|(_, stored)| stored.tables.values());
        Ok(tables.any(|table| table.scope == scope))
    }
}

impl StoredCheckpoint {
    /// The tables that the feed has created.
    ///
    /// State format 1 has not recorded them. There every table counts, and only its columns show
    /// whether Towpath has made them.
    fn created_tables(&self) -> BTreeSet<String> {
        match &self.created {
            Some(created) => created.clone(),
            None => self
                .tables
                .keys()
                .map(|source| TableName::parse(source).name)
                .collect(),
        }
    }
}

impl<'a> FeedKeyParts<'a> {
    fn of(feed: &'a str) -> Option<Self> {
        let (node, rest) = feed.split_once(' ')?;
        let (share, subscription) = rest.split_once(' ')?;
        Some(Self {
            node,
            share,
            subscription,
        })
    }
}

/// A feed's key without its last word, which is the subscription.
fn node_and_share(feed: &str) -> Option<&str> {
    feed.rsplit_once(' ').map(|(start, _)| start)
}

/// Reads `epoch:seq`.
fn parse_offset(text: &str) -> Option<StreamOffset> {
    let (epoch, seq) = text.rsplit_once(':')?;
    Some(StreamOffset {
        epoch: epoch.parse().ok()?,
        seq: seq.parse().ok()?,
    })
}

/// The checkpoints of the feeds whose keys pass `is_wanted`, with those keys. Rows that cannot be
/// read are left out.
async fn read_stored(
    db: &mut Database,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<(String, StoredCheckpoint)>> {
    let mut feeds = Vec::new();
    for row in CHECKPOINTS.all(db).await? {
        if is_wanted(&row[0])
            && let Ok(stored) = serde_json::from_str(&row[2])
        {
            feeds.push((row[0].clone(), stored));
        }
    }
    Ok(feeds)
}

/// The distinct tables that these feeds write.
fn targets(feeds: &[(String, StoredCheckpoint)]) -> Vec<TableName> {
    let names: BTreeSet<_> = feeds
        .iter()
        .flat_map(|(_, stored)| stored.tables.values())
        .map(|progress| &progress.target)
        .collect();
    names
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| TableName::parse(name))
        .collect()
}

fn checkpoint_moved() -> Cause {
    cause!(
        "position-moved",
        "its position in the database has moved; it goes on from there"
    )
}
