//! `[[share]]` with a `database`: tables that this node publishes.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use towpath_wire::{Name, cause};

use crate::{
    Condition, DatabaseUrl, Tokens, amount::BoundedSize, secret::read_token, section::TomlSection,
    setting::choices,
};

/// One statement looks into all their change tables, and SQLite joins at most 500 queries.
const MAX_TABLES: usize = 400;

#[derive(Debug, Clone, PartialEq)]
pub struct TableShare {
    pub name: Name,
    pub database: DatabaseUrl,
    pub tables: Vec<SharedTable>,
    pub poll_every: Duration,
    /// How long, and up to how many bytes, the journal waits for a subscriber.
    pub keep_journal: Duration,
    pub journal_quota: u64,
    pub tokens: Tokens,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SharedTable {
    pub name: String,
    /// Without it, the primary key.
    pub key: Vec<String>,
    /// Without any, all but those in `ignore`.
    pub columns: Vec<String>,
    pub ignore: Vec<String>,
    pub only: BTreeMap<String, Condition>,
    /// By column: what its stored bytes really are.
    pub encoding: BTreeMap<String, String>,
    pub capture: Capture,
}

/// How a table's changes are found.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Capture {
    Triggers,
    ChangeTable(ChangeTable),
    Cursor(Cursor),
    None,
}

/// A column whose value rises with each change.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cursor {
    pub column: String,
    /// How late a change may be committed.
    #[serde(skip)]
    pub window: Duration,
}

/// A table in which the user's own programs note which keys have changed.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ChangeTable {
    pub table: String,
    /// Its columns that hold the shared table's key. Without any, they have the same names.
    pub key: Vec<String>,
    pub operation: Option<String>,
    /// The column that says which table an entry is about, if it serves several.
    pub table_column: Option<String>,
    /// Without one, entries are deleted once they are journalled.
    pub cursor: Option<Cursor>,
}

impl Capture {
    /// As the config spells it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Triggers => "triggers",
            Self::ChangeTable(_) => "change-table",
            Self::Cursor(_) => "cursor",
            Self::None => "none",
        }
    }
}

impl TableShare {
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
            if !(1..=MAX_TABLES).contains(&names.len()) {
                section.reject(
                    "tables",
                    cause!(
                        "config-table-count",
                        "list 1 to {limit} tables",
                        limit = MAX_TABLES
                    ),
                );
            } else if let Some((_, twice)) = names
                .iter()
                .enumerate()
                .find(|(at, name)| names[..*at].contains(name))
            {
                section.reject(
                    "tables",
                    cause!(
                        "config-table-twice",
                        "{table} is listed twice",
                        table = format!("{twice:?}")
                    ),
                );
            }
        }
        let default = CaptureKeys::read(section, &CaptureKeys::default());
        let own = section.read_named("table", |tables, name| {
            if names
                .as_ref()
                .is_some_and(|names| !names.iter().any(|listed| listed == name))
            {
                tables.reject(
                    name,
                    cause!(
                        "config-table-not-listed",
                        "is not in `tables`; add it there, or spell the two alike"
                    ),
                );
            }
            tables.read_within(name, |table| SharedTable::read(table, name, &default))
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
        let tokens = Tokens {
            read: read_token(section, "read_token"),
            write: None,
        };
        let table = |name: String| {
            own.get(&name)
                .cloned()
                .unwrap_or_else(|| SharedTable::with_all_columns(name, default.capture(section)))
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

impl SharedTable {
    fn with_all_columns(name: String, capture: Capture) -> Self {
        let (key, columns, ignore, only, encoding) = Default::default();
        Self {
            name,
            key,
            columns,
            ignore,
            only,
            encoding,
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
            only: Condition::read_all(section),
            encoding: section.read_named("encoding", TomlSection::get),
            capture: CaptureKeys::read(section, default).capture(section),
        }
    }
}

/// The keys about capture. A share's hold for each table that does not have its own.
#[derive(Default)]
struct CaptureKeys {
    way: Option<CaptureMethod>,
    cursor: Option<String>,
    window: Option<Duration>,
    /// With whether its entries may be deleted.
    changes: Option<(ChangeTable, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum CaptureMethod {
    Triggers,
    ChangeTable,
    Cursor,
    None,
}

impl CaptureKeys {
    fn read(section: &mut TomlSection, default: &Self) -> Self {
        let changes = section.read_within("changes", |changes| {
            let table = changes.require(
                "table",
                cause!(
                    "config-give-change-table",
                    "name the change table, as in table = \"rainfall_log\""
                ),
            );
            let table = ChangeTable {
                table: table.unwrap_or_default(),
                key: changes.get("key").unwrap_or_default(),
                operation: changes.get("operation"),
                table_column: changes.get("table_column"),
                cursor: None,
            };
            (table, changes.get("delete").unwrap_or(false))
        });
        let keys = Self {
            way: section.get("capture").or(default.way),
            cursor: section.get("cursor").or(default.cursor.clone()),
            window: section.get("window").or(default.window),
            changes: changes.or(default.changes.clone()),
        };
        for (key, way) in [
            ("changes", "change-table"),
            ("cursor", "cursor"),
            ("window", "cursor"),
        ] {
            if keys.way.is_none()
                && section.has(key)
                && !section.has("capture")
                && !section.has("table")
            {
                section.reject(
                    key,
                    cause!(
                        "config-not-for-triggers",
                        "has no effect with triggers; add capture = \"{way}\"",
                        way
                    ),
                );
            }
        }
        keys
    }

    fn capture(&self, section: &TomlSection) -> Capture {
        let window = self.window.unwrap_or(Duration::from_secs(300));
        let cursor = self.cursor.clone().map(|column| Cursor { column, window });
        let missing = match (
            self.way.unwrap_or(CaptureMethod::Triggers),
            self.changes.clone(),
            cursor,
        ) {
            (CaptureMethod::Triggers, ..) => return Capture::Triggers,
            (CaptureMethod::None, ..) => return Capture::None,
            (CaptureMethod::Cursor, _, Some(cursor)) => return Capture::Cursor(cursor),
            (CaptureMethod::ChangeTable, Some((changes, true)), _) => {
                return Capture::ChangeTable(changes);
            }
            (CaptureMethod::ChangeTable, Some((changes, false)), cursor @ Some(_)) => {
                return Capture::ChangeTable(ChangeTable { cursor, ..changes });
            }
            (CaptureMethod::Cursor, _, None) => cause!(
                "config-lacks-cursor",
                "a column that rises with each change, as in cursor = \"updated_at\""
            ),
            (CaptureMethod::ChangeTable, None, _) => {
                cause!(
                    "config-lacks-change-table",
                    "the change table, as in changes = {example}",
                    example = "{ table = \"log\", key = \"id\", delete = true }"
                )
            }
            (CaptureMethod::ChangeTable, ..) => {
                cause!(
                    "config-lacks-delete-or-cursor",
                    "`delete = true` in `changes` if Towpath may empty the change table, and else its rising column as `cursor`"
                )
            }
        };
        section.reject(
            "capture",
            cause!("config-capture-needs", "needs {what}", what = missing),
        );
        Capture::None
    }
}

choices!(CaptureMethod: "triggers" => Self::Triggers, "change-table" => Self::ChangeTable, "cursor" => Self::Cursor, "none" => Self::None);
