//! What capture must remember between runs. The share's journal stores it as JSON.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_sql::value::cell::JsonCell;
use towpath_wire::trust::RandomSecret;

/// The stored state of one share's capture. All its maps are by table name.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CaptureState {
    /// A fingerprint of the settings that decide which rows are shared.
    #[serde(rename = "terms")]
    pub(super) settings_fingerprint: String,
    /// The offset that the database's `towpath_checkpoints` is expected to have.
    pub(super) checkpoint: String,
    /// A fingerprint of each table's published columns.
    pub(super) headings: BTreeMap<String, String>,
    /// The offset of each change source that has one.
    #[serde(rename = "lows")]
    pub(super) offsets: BTreeMap<String, JsonCell>,
    #[serde(rename = "signs")]
    pub(super) catalogue: BTreeMap<String, CatalogueFingerprints>,
    /// The names of all columns of each table, shared or not.
    #[serde(rename = "layouts")]
    pub(super) column_names: BTreeMap<String, Vec<String>>,
    /// The key that seals page bookmarks, for tables of which only some rows are shared.
    pub(super) secret: Option<RandomSecret>,
    /// The next round must save the state, even if it finds no change.
    #[serde(skip)]
    pub(super) needs_saving: bool,
}

/// What the database's catalogue last showed of a table. It is stored, so that a change while the
/// node is stopped is detected too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CatalogueFingerprints {
    /// Changes with a TRUNCATE or a rewrite of the table.
    pub(super) storage: String,
    /// Changes when the table's triggers are created anew.
    #[serde(rename = "identity")]
    pub(super) triggers: Option<String>,
}

impl CaptureState {
    /// Parses the stored state. A new share has none.
    pub(super) fn from_json(json: Option<&str>) -> Result<Self> {
        Ok(json
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default())
    }

    pub(super) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub(super) fn column_names_of(&self, table: &str) -> &[String] {
        self.column_names.get(table).map_or(&[], Vec::as_slice)
    }
}
