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

pub(super) const POSITIONS: Notes = Notes {
    table: "towpath_positions",
    columns: &["feed", "mark", "standing"],
};
const VERSION: u32 = 1;

#[derive(Clone, PartialEq)]
pub(super) struct Standing {
    feed: String,
    pub(super) mark: Mark,
    /// By the source's name for each.
    pub(super) tables: BTreeMap<String, Progress>,
    /// The tables that it has made, or is about to.
    pub(super) made: BTreeSet<String>,
    /// The tables that it has last set out to write. They are noted for `check`, which cannot ask the source.
    pub(super) wanted: BTreeSet<String>,
    /// How many writes have brought rows in the stream's place. They leave the mark as it is.
    pub(super) compared_writes: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    tables: BTreeMap<String, Progress>,
    made: Option<BTreeSet<String>>,
    #[serde(default)]
    wanted: BTreeSet<String>,
    #[serde(default)]
    compared_writes: u64,
}

impl Stored {
    /// Format 1 has not noted them. There any table counts, as long as its columns look as Towpath makes them.
    fn made(&self) -> BTreeSet<String> {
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
pub(super) struct Neighbours {
    pub(super) targets: Vec<TableName>,
    pub(super) made: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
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

impl Progress {
    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.deliberate = doubt == Doubt::Deliberate && (self.deliberate || self.doubts == 0);
        self.doubts = self.doubts.wrapping_add(1).max(1);
    }

    /// Whether its first load has yet to bring a row.
    pub(super) fn is_unbegun(&self) -> bool {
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

impl Standing {
    pub(super) fn feed(node: &Name, share: &ShareId, subscription: &str) -> String {
        format!("{node} {share} {subscription}")
    }

    /// A feed that is new starts at `mark`.
    pub(super) async fn open(db: &mut Database, feed: String, mark: &Mark) -> Result<Self> {
        if db.describe(&POSITIONS.name()).await?.is_none() {
            db.run(POSITIONS.create(db.engine)).await.with_context(|| {
                cause!(
                    "cannot-make-table",
                    "cannot make the table {table}",
                    table = POSITIONS.table
                )
            })?;
        }
        let Some(row) = POSITIONS.get(db, &feed).await? else {
            let new = Self {
                feed,
                mark: mark.clone(),
                tables: BTreeMap::new(),
                made: BTreeSet::new(),
                wanted: BTreeSet::new(),
                compared_writes: 0,
            };
            let sql = format!("INSERT INTO {} VALUES (?, ?, ?)", POSITIONS.table);
            db.run(with_texts(
                db.engine,
                &sql,
                &[&new.feed, &mark.to_string(), &new.json()?],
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
                serde_json::from_str::<Stored>(&row[1]).ok()?,
            ))
        };
        let (mark, stored) = read().with_context(|| {
            cause!(
                "position-row-damaged",
                "the row {row} of {table} is damaged; delete it",
                row = format!("{feed:?}"),
                table = POSITIONS.table
            )
        })?;
        ensure!(
            stored.v == VERSION,
            cause!(
                "position-of-later-release",
                "a later release of Towpath wrote {table}; run that release or a newer one",
                table = POSITIONS.table
            )
        );
        Ok(Self {
            feed,
            mark,
            made: stored.made(),
            tables: stored.tables,
            wanted: stored.wanted,
            compared_writes: stored.compared_writes,
        })
    }

    fn json(&self) -> Result<String> {
        Ok(serde_json::to_string(&Stored {
            v: VERSION,
            tables: self.tables.clone(),
            made: Some(self.made.clone()),
            wanted: self.wanted.clone(),
            compared_writes: self.compared_writes,
        })?)
    }

    /// Fails unless the database still has this one, as it would not after a restore.
    pub(super) async fn replace(&self, db: &mut Database, next: &Self) -> Result<()> {
        let (old, new) = (self.mark.to_string(), next.mark.to_string());
        let has_changed = next.tables != self.tables
            || next.made != self.made
            || next.wanted != self.wanted
            || next.compared_writes != self.compared_writes;
        let json = has_changed.then(|| next.json()).transpose()?;
        let sql = format!(
            "UPDATE {} SET {}mark = ? WHERE feed = ? AND mark = ?",
            POSITIONS.table,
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
            _ => bail!(moved()),
        }
    }

    pub(super) async fn check(&self, db: &mut Database) -> Result<()> {
        ensure!(
            POSITIONS
                .get(db, &self.feed)
                .await?
                .is_some_and(|row| row[0] == self.mark.to_string()),
            moved()
        );
        Ok(())
    }

    /// What each feed that passes `is_wanted` has stored.
    async fn stored(db: &mut Database, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Stored>> {
        let rows = POSITIONS.all(db).await?;
        Ok(rows
            .iter()
            .filter(|row| is_wanted(&row[0]))
            .filter_map(|row| serde_json::from_str(&row[2]).ok())
            .collect())
    }

    pub(super) async fn neighbours(&self, db: &mut Database) -> Result<Neighbours> {
        let others = Self::stored(db, |feed| feed != self.feed).await?;
        Ok(Neighbours {
            targets: targets(&others),
            made: others.iter().flat_map(Stored::made).collect(),
        })
    }

    /// The tables that a subscription saves into.
    pub(super) async fn targets_of(
        db: &mut Database,
        node: &Name,
        subscription: &str,
    ) -> Result<Vec<TableName>> {
        let is_its = |feed: &str| matches!(Vec::from_iter(feed.splitn(3, ' '))[..], [whose, _, name] if whose == node.as_str() && name == subscription);
        let feeds = Self::stored(db, is_its).await?;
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
        for row in POSITIONS.all(db).await? {
            let feed = &row[0];
            let [node, share, _] = Vec::from_iter(feed.splitn(3, ' '))[..] else {
                continue;
            };
            if share == own[1] || (node == own[0] && !running.contains(feed)) {
                continue;
            }
            let Ok(stored) = serde_json::from_str::<Stored>(&row[2]) else {
                continue;
            };
            let is_shared =
                |table: &&Progress| stored.tables.values().any(|other| table.overlaps(other));
            if let Some(Progress { target, .. }) = self.tables.values().find(is_shared) {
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
                    table = POSITIONS.table
                ));
            }
        }
        Ok(())
    }

    /// Whether another node, or a feed of another share, writes rows that cannot be told from this scope's.
    pub(super) async fn has_rival(&self, db: &mut Database, scope: &str) -> Result<bool> {
        let whose = |feed: &str| feed.rsplit_once(' ').map(|(whose, _)| whose.to_owned());
        let is_rival = |row: &Vec<String>| {
            whose(&row[0]) != whose(&self.feed)
                && serde_json::from_str::<Stored>(&row[2])
                    .is_ok_and(|stored| stored.tables.values().any(|table| table.scope == scope))
        };
        Ok(POSITIONS.all(db).await?.iter().any(is_rival))
    }
}

fn targets(feeds: &[Stored]) -> Vec<TableName> {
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

fn moved() -> Cause {
    cause!(
        "position-moved",
        "its position in the database has moved; it goes on from there"
    )
}
