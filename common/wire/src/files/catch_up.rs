//! How a subscriber finds the changes that it has missed.
//!
//! The producer publishes a [`ShareHead`] to say how far it has announced. A subscriber that is
//! behind sends a [`ListRequest`], and gets a [`JournalPage`].

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::{Cause, Epoch, Filter, ItemList, LeaseRenewal, Name, ShareKind};

/// An offset in the journal of a share of files. A subscriber knows of every change up to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JournalOffset {
    pub epoch: Epoch,
    pub seq: u64,
    /// The end of the journal when this subscriber began to list it. Removals up to there concern
    /// files that the subscriber never knew, so it does not matter whether the producer has
    /// forgotten them.
    #[serde(rename = "began", default)]
    pub listing_start_seq: u64,
}

/// Says that every change of a share up to `seq` has been announced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareHead {
    pub share: Name,
    #[serde(rename = "of", default)]
    pub kind: ShareKind,
    pub epoch: Epoch,
    pub seq: u64,
    /// Why the share is not being watched now.
    #[serde(flatten, with = "beside::Halted")]
    pub halted: Option<Cause>,
    /// Some change is held up at the source. A page of the journal tells a subscriber whether it
    /// wants that change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delayed: bool,
}

/// The oldest change that a subscriber wants, and that has not been announced to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverdueItem {
    /// For people: what is held up, which is mostly a path.
    #[serde(flatten, with = "beside::What")]
    pub what: Cause,
    /// For people: the rest of a sentence that starts with `what`.
    #[serde(flatten, with = "beside::Why")]
    pub why: Cause,
    /// The age of the change, by the producer's clock.
    pub seconds: u64,
    /// The file is unfinished, and subscribers that save growing versions have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_growing: bool,
}

impl OverdueItem {
    /// `status` names a file that has been waited for this long.
    pub const REPORT_DELAY: Duration = Duration::from_secs(60);
}

/// Requests one page of a share's journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListRequest {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
    /// The offset after which the page starts. Without it, the page starts at the beginning.
    #[serde(default)]
    pub after: Option<JournalOffset>,
    /// The highest `seq` that the subscriber has seen in a notice of that offset's epoch. A journal
    /// that was restored from a backup may know the offset, and still have lost this change.
    #[serde(rename = "heard", default)]
    pub highest_seen_seq: u64,
    /// Leaves out changes after this `seq`, whose notices are still on their way.
    #[serde(rename = "upto", default, skip_serializing_if = "Option::is_none")]
    pub max_seq: Option<u64>,
    /// Lists only the files in these buckets of a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<BTreeSet<u8>>,
    /// Whether the page should include the content of small files.
    #[serde(rename = "content", default)]
    pub inline_content: bool,
    /// Whether the subscriber saves growing versions. They are listed if this is present, whether
    /// true or false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growing: Option<bool>,
    /// The id of the requesting `collect` subscription. Held versions are listed too, and from now
    /// on they are kept for that subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    /// Present if a member of a group makes the request. A member is offered its files, so its page
    /// lists none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<LeaseRenewal>,
}

impl ListRequest {
    /// Makes a request for everything that matches `filter`.
    pub fn new(share: Name, filter: Filter) -> Self {
        Self {
            share,
            filter,
            after: None,
            highest_seen_seq: 0,
            max_seq: None,
            buckets: None,
            inline_content: false,
            growing: None,
            collector: None,
            member: None,
        }
    }
}

/// Every change that matches the filter, from the requested offset up to `next`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JournalPage {
    pub share: Name,
    /// The journal does not know the requested offset, so the page starts at the beginning.
    pub reset: bool,
    /// The offset for the next request.
    pub next: JournalOffset,
    /// More changes follow this page.
    #[serde(rename = "more")]
    pub has_more: bool,
    /// The `seq` at the end of the journal.
    pub head: u64,
    /// The producer has scanned its whole folder, so a file that it does not list does not exist.
    #[serde(rename = "whole")]
    pub scan_complete: bool,
    /// What the share's download URLs now start with. It may change with the epoch.
    #[serde(rename = "server", default, skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
    /// The SHA-256 of the file server's self-made certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// The share holds versions, so a `collect` subscription should report in its progress which it
    /// has.
    #[serde(rename = "holds", default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_versions: bool,
    /// For a member of a group: how many changes the group has not finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outstanding: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overdue: Option<OverdueItem>,
    pub items: ItemList,
}
