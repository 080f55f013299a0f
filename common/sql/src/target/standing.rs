//! How far a feed has come. It is kept in the target database, so that it commits with the rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, Mark, Name, ShareId, cause};

use crate::{
    Database,
    notes::{Notes, with_texts},
    section::{Doubt, Named},
    table::TableName,
};

pub(super) const CHECKPOINTS: Notes = Notes {
    table: "towpath_positions",
    columns: &["feed", "mark", "standing"],
};
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, PartialEq)]
pub(super) struct FeedCheckpoint {
    feed: String,
    pub(super) offset: Mark,
    /// By the source's name for each.
    pub(super) tables: BTreeMap<String, TableProgress>,
    /// The tables that it has made, or is about to.
    pub(super) created: BTreeSet<String>,
    /// The tables that it has last set out to write. They are noted for `check`, which cannot ask the source.
    pub(super) wanted: BTreeSet<String>,
    /// How many writes have brought rows in the stream's place. They leave the mark as it is.
    pub(super) compared_writes: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    v: u32,
    tables: BTreeMap<String, TableProgress>,
    made: Option<BTreeSet<String>>,
    #[serde(default)]
    wanted: BTreeSet<String>,
    #[serde(default)]
    compared_writes: u64,
}

impl StoredCheckpoint {
    /// Format 1 has not noted them. There any table counts, as long as its columns look as Towpath makes them.
    fn created_tables(&self) -> BTreeSet<String> {
        self.made.clone().unwrap_or_else(|| {
            self.tables
                .keys()
                .map(|source| TableName::parse(source).name)
                .collect()
        })
    }
}

/// What the other feeds of a database write.
#[derive(Default)]
pub(super) struct OtherFeeds {
    pub(super) targets: Vec<TableName>,
    pub(super) created: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableProgress {
    /// Fingerprints of all that decides what its rows become, of its roll-ups, and of which stored rows are its.
    pub(super) terms: String,
    pub(super) rollups: String,
    pub(super) scope: String,
    /// The table that its rows go into, and the constants that mark them there.
    pub(super) target: String,
    pub(super) constants: BTreeMap<String, String>,
    /// The family of the values that each column was last given.
    pub(super) families: BTreeMap<String, String>,
    /// The source's columns as they last were.
    pub(super) columns: Vec<Named>,
    /// A fingerprint of the target's columns and of what may be done to it, as they last were.
    pub(super) layout: String,
    /// The target's columns that were written once, and no longer are.
    pub(super) stale: BTreeSet<String>,
    /// The first load has yet to end. It goes on `from` there.
    pub(super) loading: bool,
    pub(super) from: Option<String>,
    /// Its roll-ups have yet to be built.
    pub(super) unrolled: bool,
    /// The stream may not have told all. It counts up, so that a comparison clears only the doubts that it began with.
    pub(super) doubts: u32,
    /// All those doubts are [`Doubt::Deliberate`].
    pub(super) deliberate: bool,
    /// It has rows that this feed may not have written. They are removed only on an operator's word.
    pub(super) spared: bool,
    /// How many differences its last comparison has left.
    pub(super) differing: u64,
    /// It has had a key that another of the source's could become too, as `007` and `7` in an integer.
    pub(super) blurred: bool,
    /// What tells its target from any other table, however a config spells the name.
    pub(super) identity: String,
    /// A fingerprint of the files in which its target was last seen to be stored, and whether it is known to have rows.
    pub(super) files: String,
    pub(super) has_rows: bool,
}

impl TableProgress {
    pub(super) fn request_comparison(&mut self, doubt: Doubt) {
        self.deliberate = doubt == Doubt::Deliberate && (self.deliberate || self.doubts == 0);
        self.doubts = self.doubts.wrapping_add(1).max(1);
    }

    /// Whether its first load has yet to bring a row.
    pub(super) fn awaits_first_page(&self) -> bool {
        self.loading && self.from.is_none()
    }

    /// Whether either could change or delete the other's rows. Format 1 has noted only the scope.
    fn overlaps(&self, other: &Self) -> bool {
        let differs = |(column, value)| {
            other
                .constants
                .get(column)
                .is_some_and(|theirs| theirs != value)
        };
        let is_same_table = self.target == other.target
            || (!self.identity.is_empty() && self.identity == other.identity);
        self.scope == other.scope || (is_same_table && !self.constants.iter().any(differs))
    }
}

impl FeedCheckpoint {
    pub(super) fn feed_key(node: &Name, share: &ShareId, subscription: &str) -> String {
        format!("{node} {share} {subscription}")
    }

    /// A feed that is new starts at `mark`.
    pub(super) async fn open(db: &mut Database, feed: String, mark: &Mark) -> Result<Self> {
        if db.describe(&CHECKPOINTS.name()).await?.is_none() {
            db.run(CHECKPOINTS.create(db.engine))
                .await
                .with_context(|| {
                    cause!(
                        "cannot-make-table",
                        "cannot make the table {table}",
                        table = CHECKPOINTS.table
                    )
                })?;
        }
        let Some(row) = CHECKPOINTS.get(db, &feed).await? else {
            let new = Self {
                feed,
                offset: mark.clone(),
                tables: BTreeMap::new(),
                created: BTreeSet::new(),
                wanted: BTreeSet::new(),
                compared_writes: 0,
            };
            let sql = format!("INSERT INTO {} VALUES (?, ?, ?)", CHECKPOINTS.table);
            db.run(with_texts(
                db.engine,
                &sql,
                &[&new.feed, &mark.to_string(), &new.to_json()?],
            ))
            .await?;
            return Ok(new);
        };
        let read = || {
            let (epoch, seq) = row[0].rsplit_once(':')?;
            Some((
                Mark {
                    epoch: epoch.parse().ok()?,
                    seq: seq.parse().ok()?,
                },
                serde_json::from_str::<StoredCheckpoint>(&row[1]).ok()?,
            ))
        };
        let (mark, stored) = read().with_context(|| {
            cause!(
                "position-row-damaged",
                "the row {row} of {table} is damaged; delete it",
                row = format!("{feed:?}"),
                table = CHECKPOINTS.table
            )
        })?;
        ensure!(
            stored.v == FORMAT_VERSION,
            cause!(
                "position-of-later-release",
                "a later release of Towpath wrote {table}; run that release or a newer one",
                table = CHECKPOINTS.table
            )
        );
        Ok(Self {
            feed,
            offset: mark,
            created: stored.created_tables(),
            tables: stored.tables,
            wanted: stored.wanted,
            compared_writes: stored.compared_writes,
        })
    }

    fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(&StoredCheckpoint {
            v: FORMAT_VERSION,
            tables: self.tables.clone(),
            made: Some(self.created.clone()),
            wanted: self.wanted.clone(),
            compared_writes: self.compared_writes,
        })?)
    }

    /// Fails unless the database still has this one, as it would not after a restore.
    pub(super) async fn replace(&self, db: &mut Database, next: &Self) -> Result<()> {
        let (old, new) = (self.offset.to_string(), next.offset.to_string());
        let has_changed = next.tables != self.tables
            || next.created != self.created
            || next.wanted != self.wanted
            || next.compared_writes != self.compared_writes;
        let json = has_changed.then(|| next.to_json()).transpose()?;
        let sql = format!(
            "UPDATE {} SET {}mark = ? WHERE feed = ? AND mark = ?",
            CHECKPOINTS.table,
            if json.is_some() { "standing = ?, " } else { "" }
        );
        let values = Vec::from_iter(
            json.iter()
                .chain([&new, &self.feed, &old])
                .map(String::as_str),
        );
        match db.run(with_texts(db.engine, &sql, &values)).await? {
            1 => Ok(()),
            // Some ODBC drivers do not count a row that stays as it was.
            0 if json.is_none() && old == new => self.check(db).await,
            _ => bail!(checkpoint_moved()),
        }
    }

    pub(super) async fn check(&self, db: &mut Database) -> Result<()> {
        ensure!(
            CHECKPOINTS
                .get(db, &self.feed)
                .await?
                .is_some_and(|row| row[0] == self.offset.to_string()),
            checkpoint_moved()
        );
        Ok(())
    }

    /// What each feed that passes `is_wanted` has stored.
    async fn read_stored(
        db: &mut Database,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<StoredCheckpoint>> {
        let rows = CHECKPOINTS.all(db).await?;
        Ok(rows
            .iter()
            .filter(|row| is_wanted(&row[0]))
            .filter_map(|row| serde_json::from_str(&row[2]).ok())
            .collect())
    }

    pub(super) async fn other_feeds(&self, db: &mut Database) -> Result<OtherFeeds> {
        let others = Self::read_stored(db, |feed| feed != self.feed).await?;
        Ok(OtherFeeds {
            targets: targets(&others),
            created: others
                .iter()
                .flat_map(StoredCheckpoint::created_tables)
                .collect(),
        })
    }

    /// The tables that a subscription saves into.
    pub(super) async fn targets_of(
        db: &mut Database,
        node: &Name,
        subscription: &str,
    ) -> Result<Vec<TableName>> {
        let is_its = |feed: &str| matches!(Vec::from_iter(feed.splitn(3, ' '))[..], [whose, _, name] if whose == node.as_str() && name == subscription);
        let feeds = Self::read_stored(db, is_its).await?;
        let wanted = feeds
            .iter()
            .flat_map(|feed| &feed.wanted)
            .map(|name| TableName::parse(name));
        Ok(wanted.chain(targets(&feeds)).collect())
    }

    /// Fails if a feed of another share writes rows that cannot be told from this one's. A feed of this node
    /// counts only if it is among `running`.
    pub(super) async fn require_own_rows(
        &self,
        db: &mut Database,
        running: &[String],
    ) -> Result<()> {
        let own = Vec::from_iter(self.feed.splitn(3, ' '));
        for row in CHECKPOINTS.all(db).await? {
            let feed = &row[0];
            let [node, share, _] = Vec::from_iter(feed.splitn(3, ' '))[..] else {
                continue;
            };
            if share == own[1] || (node == own[0] && !running.contains(feed)) {
                continue;
            }
            let Ok(stored) = serde_json::from_str::<StoredCheckpoint>(&row[2]) else {
                continue;
            };
            let is_shared =
                |table: &&TableProgress| stored.tables.values().any(|other| table.overlaps(other));
            if let Some(TableProgress { target, .. }) = self.tables.values().find(is_shared) {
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

    /// Whether another node, or a feed of another share, writes rows that cannot be told from this scope's.
    pub(super) async fn has_other_writer(&self, db: &mut Database, scope: &str) -> Result<bool> {
        let whose = |feed: &str| feed.rsplit_once(' ').map(|(whose, _)| whose.to_owned());
        let is_rival = |row: &Vec<String>| {
            whose(&row[0]) != whose(&self.feed)
                && serde_json::from_str::<StoredCheckpoint>(&row[2])
                    .is_ok_and(|stored| stored.tables.values().any(|table| table.scope == scope))
        };
        Ok(CHECKPOINTS.all(db).await?.iter().any(is_rival))
    }
}

fn targets(feeds: &[StoredCheckpoint]) -> Vec<TableName> {
    let names = BTreeSet::from_iter(
        feeds
            .iter()
            .flat_map(|feed| feed.tables.values())
            .map(|progress| &progress.target),
    );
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
