//! The monitor's catalogue: how shares are described, and how other nodes find them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AccessRequest;
use crate::value::as_text::serde_as_text;
use crate::{InvalidValue, Name, ShareId, ShareKind, cause};

/// Who may subscribe to a share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ShareAccess {
    /// Any node.
    #[default]
    Open,
    /// Only nodes that the owner has approved. A value that only a later release knows is read as
    /// this too.
    #[serde(other)]
    Approved,
}

/// A place in the tree of categories, such as `weather/grids`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Category(Vec<String>);

impl Category {
    const MAX_DEPTH: usize = 5;

    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Whether this category is `other`, or lies below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// Returns the categories above this one, starting at the top, and then this one.
    pub fn ancestry(&self) -> impl Iterator<Item = Self> {
        (1..=self.0.len()).map(|depth| Self(self.0[..depth].to_vec()))
    }

    /// Returns what this category becomes when `from` is moved to `to`.
    pub fn moved(&self, from: &Self, to: &Self) -> Result<Self, InvalidValue> {
        match self.0.strip_prefix(&from.0[..]) {
            Some(below) => [&to.0, below].concat().join("/").parse(),
            None => Ok(self.clone()),
        }
    }
}

impl FromStr for Category {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let names = Vec::from_iter(
            text.trim_matches('/')
                .split('/')
                .map(|name| name.trim().to_owned()),
        );
        if names.len() > Self::MAX_DEPTH {
            return Err(InvalidValue(cause!(
                "category-too-deep",
                "a category lies at most {limit} deep",
                limit = Self::MAX_DEPTH
            )));
        }
        let is_valid = |name: &String| {
            (1..=60).contains(&name.chars().count()) && !name.contains(char::is_control)
        };
        if !names.iter().all(is_valid) {
            return Err(InvalidValue(cause!(
                "not-a-category",
                "a category is names of 1 to 60 characters with / between, such as weather/grids"
            )));
        }
        Ok(Self(names))
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}

serde_as_text!(Category);

/// What people write about a share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShareDescription {
    pub title: String,
    pub description: String,
    pub category: Option<Category>,
    pub metadata: BTreeMap<String, String>,
}

impl ShareDescription {
    /// Checks the lengths. The error is the key that is too long, and its limit in words.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_over = |text: &String, max| text.chars().count() > max;
        let is_long_entry = |(key, value)| is_over(key, 60) || is_over(value, 500);
        if is_over(&self.title, 200) {
            Err(("title", "the limit is 200 characters"))
        } else if is_over(&self.description, 4000) {
            Err(("description", "the limit is 4,000 characters"))
        } else if self.metadata.len() > 50 || self.metadata.iter().any(is_long_entry) {
            Err((
                "metadata",
                "the limit is 50 names of 60 characters, with values of 500",
            ))
        } else {
            Ok(())
        }
    }
}

/// A share as its node registers it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ShareListing {
    #[serde(rename = "of")]
    pub kind: ShareKind,
    pub access: ShareAccess,
    #[serde(flatten)]
    pub about: ShareDescription,
    /// The `include` patterns of a share of files.
    pub patterns: Vec<String>,
    /// The tables of a share of rows, each with the names and types of its columns.
    pub tables: BTreeMap<String, Vec<(String, String)>>,
}

/// A search in the catalogue. A field that is left out matches anything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CatalogueSearch {
    /// Words that must all occur, in any letter case.
    pub text: String,
    /// Matches this category and all below it.
    pub category: Option<Category>,
    pub node: Option<Name>,
    /// With `until`, limits the time of the last change to a share's entry.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub since: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub until: Option<DateTime<Utc>>,
    /// For paging: only shares whose names sort after this one match.
    pub after: Option<ShareId>,
}

/// One page of the results of a search.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogueResults {
    /// The entries, in the order of their shares' names.
    pub entries: Vec<CatalogueEntry>,
    /// More entries follow this page.
    #[serde(rename = "more")]
    pub has_more: bool,
}

/// One share in the catalogue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogueEntry {
    pub share: ShareId,
    pub organisation: String,
    pub contact: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub updated_at: DateTime<Utc>,
    #[serde(flatten)]
    pub listing: ShareListing,
    /// The searching node's own request for this share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<AccessRequest>,
    /// The latest events of that request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<AuditEvent>,
}

/// One line of the audit log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEvent {
    pub id: i64,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    /// Who acted: a user, a token, `shell`, or a node.
    pub by: String,
    pub action: String,
    pub share: Option<ShareId>,
    pub node: Option<Name>,
    pub detail: String,
}
