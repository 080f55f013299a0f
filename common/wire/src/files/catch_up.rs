//! How a subscriber finds out what it has missed, and whether both sides agree.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attendance, Cause, Epoch, Filter, Items, Kind, Name, cause::beside};

/// The point in a share's journal up to which a subscription has been told everything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub epoch: Epoch,
    pub seq: u64,
    /// The journal's end when this subscriber began to list it. Removals up to there concern
    /// files that it never heard of, so it does not matter whether the producer still knows them.
    #[serde(rename = "began", default)]
    pub began: u64,
}

/// Says that everything up to `seq` has been announced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    pub share: Name,
    #[serde(rename = "of", default)]
    pub of: Kind,
    pub epoch: Epoch,
    pub seq: u64,
    /// Why the share is not being watched now.
    #[serde(flatten, with = "beside::Halted")]
    pub halted: Option<Cause>,
    /// Some change is held up at the source. A page tells a subscriber whether it is one that it wants.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delayed: bool,
}

/// The oldest change that a subscriber wants, and has not been told of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overdue {
    /// For people: mostly a path, and the rest of a sentence that starts with it.
    #[serde(flatten, with = "beside::What")]
    pub what: Cause,
    #[serde(flatten, with = "beside::Why")]
    pub why: Cause,
    /// Its age, by the producer's clock.
    pub seconds: u64,
    /// Those who follow growing files have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_growing: bool,
}

impl Overdue {
    /// A file that has been waited for this long is named in `status`.
    pub const LONG: Duration = Duration::from_secs(60);
}

/// Asks for one [`Page`] of the journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct List {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
    /// Without it, the list starts at the beginning.
    #[serde(default)]
    pub after: Option<Position>,
    /// The highest `seq` that a notice of that position's epoch has brought. A journal that was
    /// restored from a backup may know the position and still have forgotten this.
    #[serde(rename = "heard", default)]
    pub heard: u64,
    /// Leaves out later changes, whose notices are still on their way.
    #[serde(rename = "upto", default, skip_serializing_if = "Option::is_none")]
    pub upto: Option<u64>,
    /// Lists only the files in these buckets of a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<BTreeSet<u8>>,
    /// Whether small files should ride in the page.
    #[serde(rename = "content", default)]
    pub content: bool,
    /// Whether the asker saves growing versions. They are listed for any asker that says so either way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growing: Option<bool>,
    /// The id of the `collect` subscription that asks. Held versions are listed too, and from now
    /// on they are kept for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    /// A group's member asks. It is offered its files, so its page lists none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Attendance>,
}

impl List {
    /// Asks for everything that matches.
    pub fn new(share: Name, filter: Filter) -> Self {
        Self {
            share,
            filter,
            after: None,
            heard: 0,
            upto: None,
            buckets: None,
            content: false,
            growing: None,
            collector: None,
            member: None,
        }
    }
}

/// Everything that matches the filter between the position asked for and `next`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub share: Name,
    /// The position asked for means nothing to this journal, so the page starts at the beginning.
    pub reset: bool,
    pub next: Position,
    #[serde(rename = "more")]
    pub more: bool,
    /// The journal's end.
    pub head: u64,
    /// The producer has read its whole folder, so a file that it does not list is not there.
    #[serde(rename = "whole")]
    pub whole: bool,
    /// What the share's download URLs now start with. It may change with the epoch.
    #[serde(rename = "server", default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// The share holds versions, so its collectors' progress should say what they have.
    #[serde(rename = "holds", default, skip_serializing_if = "std::ops::Not::not")]
    pub holds: bool,
    /// For a group's member: how many changes the group has yet to get through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outstanding: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overdue: Option<Overdue>,
    pub items: Items,
}
