//! `capture` and its related keys: how the changes of a shared table are found.

use std::time::Duration;

use serde::Serialize;
use towpath_wire::{Cause, cause};

use crate::reader::{TomlSection, choices};

/// How a table's changes are found.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum CaptureConfig {
    /// Towpath's own triggers record the changed keys.
    Triggers,
    ChangeTable(ChangeTableConfig),
    Cursor(CursorConfig),
    /// Changes are found only by comparisons.
    None,
}

impl CaptureConfig {
    /// The method as the config spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Triggers => "triggers",
            Self::ChangeTable(_) => "change-table",
            Self::Cursor(_) => "cursor",
            Self::None => "none",
        }
    }
}

/// A column whose value rises with each change.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CursorConfig {
    pub column: String,
    /// How long after its cursor value a change may still be committed.
    #[serde(skip)]
    pub window: Duration,
}

/// A table in which the user's own programs record which keys have changed.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ChangeTableConfig {
    pub table: String,
    /// The columns that hold the shared table's key. If this is empty, they have the same names as
    /// there.
    pub key: Vec<String>,
    pub operation: Option<String>,
    /// The column that says which table an entry is about, if the change table serves several.
    pub table_column: Option<String>,
    /// Without a cursor, entries are deleted once they are in the journal.
    pub cursor: Option<CursorConfig>,
}

/// The keys about capture, as they are written. A share's keys are the defaults for each of its
/// tables.
#[derive(Default)]
pub(super) struct CaptureKeys {
    method: Option<CaptureMethod>,
    cursor: Option<String>,
    window: Option<Duration>,
    /// The change table, and whether its entries may be deleted.
    changes: Option<(ChangeTableConfig, bool)>,
}

/// The value of `capture`.
#[derive(Clone, Copy, PartialEq)]
enum CaptureMethod {
    Triggers,
    ChangeTable,
    Cursor,
    None,
}

impl CaptureKeys {
    pub(super) fn read(section: &mut TomlSection, default: &Self) -> Self {
        let changes = section.read_within("changes", |changes| {
            let table = changes.require(
                "table",
                cause!(
                    "config-give-change-table",
                    "name the change table, as in table = \"rainfall_log\""
                ),
            );
            let table = ChangeTableConfig {
                table: table.unwrap_or_default(),
                key: changes.get("key").unwrap_or_default(),
                operation: changes.get("operation"),
                table_column: changes.get("table_column"),
                cursor: None,
            };
            (table, changes.get("delete").unwrap_or(false))
        });
        let keys = Self {
            method: section.get("capture").or(default.method),
            cursor: section.get("cursor").or(default.cursor.clone()),
            window: section.get("window").or(default.window),
            changes: changes.or(default.changes.clone()),
        };
        // A share with `table` sections may set these keys as defaults for tables that choose a
        // method.
        let uses_triggers =
            keys.method.is_none() && !section.has("capture") && !section.has("table");
        for (key, way) in [
            ("changes", "change-table"),
            ("cursor", "cursor"),
            ("window", "cursor"),
        ] {
            if uses_triggers && section.has(key) {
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

    /// Combines the keys. If the method lacks one, `capture` is rejected in `section`.
    pub(super) fn capture(&self, section: &TomlSection) -> CaptureConfig {
        self.try_capture().unwrap_or_else(|missing| {
            let why = cause!("config-capture-needs", "needs {what}", what = missing);
            section.reject("capture", why);
            CaptureConfig::None
        })
    }

    /// The error says which key the chosen method lacks.
    fn try_capture(&self) -> Result<CaptureConfig, Cause> {
        let window = self.window.unwrap_or(Duration::from_secs(300));
        let cursor = self
            .cursor
            .clone()
            .map(|column| CursorConfig { column, window });
        match self.method.unwrap_or(CaptureMethod::Triggers) {
            CaptureMethod::Triggers => Ok(CaptureConfig::Triggers),
            CaptureMethod::None => Ok(CaptureConfig::None),
            CaptureMethod::Cursor => cursor.map(CaptureConfig::Cursor).ok_or_else(|| {
                cause!(
                    "config-lacks-cursor",
                    "a column that rises with each change, as in cursor = \"updated_at\""
                )
            }),
            CaptureMethod::ChangeTable => self.change_table(cursor).map(CaptureConfig::ChangeTable),
        }
    }

    /// New entries of a change table are found by deleting the old ones, or else by a cursor.
    fn change_table(&self, cursor: Option<CursorConfig>) -> Result<ChangeTableConfig, Cause> {
        let Some((table, may_delete)) = self.changes.clone() else {
            return Err(cause!(
                "config-lacks-change-table",
                "the change table, as in changes = {example}",
                example = "{ table = \"log\", key = \"id\", delete = true }"
            ));
        };
        if may_delete {
            return Ok(table);
        }
        if cursor.is_none() {
            return Err(cause!(
                "config-lacks-delete-or-cursor",
                "`delete = true` in `changes` if Towpath may empty the change table, and else its rising column as `cursor`"
            ));
        }
        Ok(ChangeTableConfig { cursor, ..table })
    }
}

choices!(CaptureMethod: "triggers" => Self::Triggers, "change-table" => Self::ChangeTable, "cursor" => Self::Cursor, "none" => Self::None);
