//! `[[share]]` with a `database`: tables that this node publishes.

use std::collections::BTreeMap;
use std::time::Duration;

use towpath_wire::{Name, cause};

use super::CaptureConfig;
use super::capture::CaptureKeys;
use crate::reader::TomlSection;
use crate::value::amount::BoundedSize;
use crate::value::secret::read_token;
use crate::{ApiTokens, ColumnCondition, DatabaseUrl};

/// One statement reads all change tables of a share, and SQLite combines at most 500 queries.
const MAX_TABLES: usize = 400;

/// The settings of a share of tables.
#[derive(Debug, Clone, PartialEq)]
pub struct TableShareConfig {
    pub name: Name,
    pub database: DatabaseUrl,
    pub tables: Vec<SharedTableConfig>,
    pub poll_every: Duration,
    /// How long the journal is kept for a subscriber that is behind.
    pub keep_journal: Duration,
    /// How many bytes of journal are kept for such a subscriber.
    pub journal_quota: u64,
    pub tokens: ApiTokens,
}

/// The settings of one table of a share.
#[derive(Debug, Clone, PartialEq)]
pub struct SharedTableConfig {
    pub name: String,
    /// The columns that identify a row. If this is empty, they are the primary key.
    pub key: Vec<String>,
    /// The columns to share. If this is empty, they are all but those in `ignore`.
    pub columns: Vec<String>,
    pub ignore: Vec<String>,
    /// The conditions that a row must meet to be shared, by column.
    pub only: BTreeMap<String, ColumnCondition>,
    /// The real encoding of the stored bytes, by column.
    pub encoding: BTreeMap<String, String>,
    pub capture: CaptureConfig,
}

impl TableShareConfig {
    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let name = section.require(
            "name",
            cause!(
                "config-give-table-share-name",
                "name the share, as in name = \"rain\""
            ),
        );
        let database = section.require(
            "database",
            cause!(
                "config-give-database",
                "give its URL, as in database = \"sqlite://readings.db\""
            ),
        );
        let names: Option<Vec<String>> = section.require(
            "tables",
            cause!(
                "config-give-tables",
                "list them, as in tables = [\"station\", \"rainfall\"]"
            ),
        );
        if let Some(names) = &names {
            check_table_names(section, names);
        }
        let default = CaptureKeys::read(section, &CaptureKeys::default());
        let own = section.read_named("table", |tables, name| {
            if let Some(names) = &names
                && !names.iter().any(|listed| listed == name)
            {
                tables.reject(
                    name,
                    cause!(
                        "config-table-not-listed",
                        "is not in `tables`; add it there, or spell the two alike"
                    ),
                );
            }
            tables.read_within(name, |table| SharedTableConfig::read(table, name, &default))
        });
        let poll_every = section
            .get("poll_every")
            .unwrap_or(Duration::from_millis(250));
        if poll_every < Duration::from_millis(10) {
            section.reject(
                "poll_every",
                cause!("config-poll-every", "the least is '10ms'"),
            );
        }
        let keep_journal = section
            .get("keep_journal")
            .unwrap_or(Duration::from_secs(7 * 86_400));
        let journal_quota = section
            .get("journal_quota")
            .map_or(1 << 30, |BoundedSize::<1, { u64::MAX }>(quota)| quota);
        let tokens = ApiTokens {
            read: read_token(section, "read_token"),
            write: None,
        };
        let table = |name: String| {
            own.get(&name).cloned().unwrap_or_else(|| {
                SharedTableConfig::with_all_columns(name, default.capture(section))
            })
        };
        let tables = names?.into_iter().map(table).collect();
        Some(Self {
            name: name?,
            database: database?,
            tables,
            poll_every,
            keep_journal,
            journal_quota,
            tokens,
        })
    }
}

fn check_table_names(section: &TomlSection, names: &[String]) {
    if !(1..=MAX_TABLES).contains(&names.len()) {
        let why = cause!(
            "config-table-count",
            "list 1 to {limit} tables",
            limit = MAX_TABLES
        );
        section.reject("tables", why);
        return;
    }
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) {
            let why = cause!(
                "config-table-twice",
                "{table} is listed twice",
                table = format!("{name:?}")
            );
            section.reject("tables", why);
            return;
        }
    }
}

impl SharedTableConfig {
    fn with_all_columns(name: String, capture: CaptureConfig) -> Self {
        Self {
            name,
            key: Vec::new(),
            columns: Vec::new(),
            ignore: Vec::new(),
            only: BTreeMap::new(),
            encoding: BTreeMap::new(),
            capture,
        }
    }

    fn read(section: &mut TomlSection, name: &str, default: &CaptureKeys) -> Self {
        if section.has("columns") && section.has("ignore") {
            section.reject(
                "ignore",
                cause!(
                    "config-columns-or-ignore",
                    "give either the `columns` to share or those to `ignore`"
                ),
            );
        }
        Self {
            name: name.to_owned(),
            key: section.get("key").unwrap_or_default(),
            columns: section.get("columns").unwrap_or_default(),
            ignore: section.get("ignore").unwrap_or_default(),
            only: ColumnCondition::read_all(section),
            encoding: section.read_named("encoding", TomlSection::get),
            capture: CaptureKeys::read(section, default).capture(section),
        }
    }
}
