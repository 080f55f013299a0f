//! What a node says about itself.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Address, Cause, Kind, Name, Overdue, ShareId, cause, cause::beside, command::Verification,
    mail::LetterId,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub node: Name,
    pub version: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: DateTime<Utc>,
    /// Nothing in this report needs a person.
    pub ok: bool,
    /// Those of the node as a whole.
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    pub broker: BrokerStatus,
    /// `None` if it has joined no monitor.
    pub directory: Option<DirectoryStatus>,
    pub shares: Vec<ShareStatus>,
    pub subscriptions: Vec<SubscriptionStatus>,
    pub mailboxes: Vec<MailboxStatus>,
}

impl Status {
    /// Sets `ok` from the rest.
    pub fn judged(self) -> Self {
        let has_forgeries = self
            .directory
            .as_ref()
            .is_some_and(|directory| directory.forgeries.is_some());
        let is_node_ok =
            self.problems.is_empty() && self.broker.problem.is_none() && !has_forgeries;
        let are_shares_ok = self.shares.iter().all(|share| share.problems.is_empty());
        let are_subscriptions_ok = self
            .subscriptions
            .iter()
            .all(|subscription| subscription.problems.is_empty());
        let are_mailboxes_ok = self.mailboxes.iter().all(MailboxStatus::is_ok);
        let ok = is_node_ok && are_shares_ok && are_subscriptions_ok && are_mailboxes_ok;
        Self { ok, ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerStatus {
    /// Never with its password.
    pub address: String,
    pub connected: bool,
    #[serde(flatten, with = "beside::Problem")]
    pub problem: Option<Cause>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryStatus {
    pub monitor: Name,
    pub version: i64,
    pub organisation: String,
    pub forgeries: Option<Forgeries>,
}

/// Messages that were refused, with less than ten minutes between them and since the last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forgeries {
    pub count: u64,
    /// What was wrong with the last.
    #[serde(flatten, with = "beside::Last")]
    pub last: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareStatus {
    pub share: ShareId,
    /// Its folder, or its database without the password.
    pub path: String,
    pub state: ShareState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    pub seq: u64,
    /// Changes, or batches of rows, that the broker has not yet confirmed.
    pub backlog: u64,
    pub subscribers: Vec<SubscriberStatus>,
    #[serde(flatten)]
    pub of: Shared,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "of", rename_all = "lowercase")]
pub enum Shared {
    Files(SharedFiles),
    Rows(SharedRows),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedFiles {
    /// Why the folder is polled, if it is.
    pub polling: Option<String>,
    pub files: u64,
    pub bytes: u64,
    /// Files that are being written, settling or being read.
    pub pending: u64,
    /// What is in the folder and is not shared, by reason.
    pub skipped: BTreeMap<Skip, u64>,
    /// Files that have been waited for a minute, and some of those that no setting has asked to leave out.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// Files read for their hash since the share started.
    pub hashed: u64,
    /// Bytes of content that left for subscribers since the share started.
    pub sent_bytes: u64,
    /// Versions that `hold` keeps now, and their size.
    pub held: u64,
    pub held_bytes: u64,
    pub groups: Vec<GroupStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedRows {
    /// Each with its `capture`.
    pub tables: BTreeMap<String, String>,
    /// Rows that entered the journal since the share started.
    pub captured: u64,
    pub journal_bytes: u64,
    /// Why some tables are compared more often than they would need to be.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    pub name: Name,
    /// Those whose lease is running.
    pub members: Vec<Name>,
    /// Changes that it has yet to get through.
    pub backlog: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShareState {
    Scanning,
    Watching,
    Polling,
    Halted,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    Excluded,
    Temporary,
    Symlink,
    /// A socket, pipe or device.
    Special,
    Unreadable,
}

impl Skip {
    /// For what is left out unasked: the rest of a sentence that starts with its path.
    pub fn explanation(self) -> Option<Cause> {
        match self {
            Self::Temporary => Some(cause!(
                "skipped-temporary",
                "is left out, as its name looks temporary; see `skip_temporary`"
            )),
            Self::Symlink => Some(cause!("skipped-symlink", "is left out, as it is a symlink")),
            Self::Special => Some(cause!(
                "skipped-special",
                "is left out, as it is no regular file"
            )),
            Self::Excluded | Self::Unreadable => None,
        }
    }
}

/// A subscription as its producer sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriberStatus {
    pub node: Name,
    pub subscription: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub seen_at: DateTime<Utc>,
    /// It has saved all that the share's journal holds for it.
    pub in_sync: bool,
    pub backlog: u64,
    pub parked: u64,
    /// The reason in its latest receipt for a failure, while anything is outstanding.
    pub last_failure: Option<String>,
}

/// One subscription's work on one share. A subscription with `*` has one for each share it found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionStatus {
    pub name: String,
    pub from: String,
    #[serde(rename = "of")]
    pub of: Kind,
    /// Its folder, or its database without the password.
    pub path: String,
    pub state: SubscriptionState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// What is worth knowing, and needs nobody.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// The `seq` up to which it has been told everything.
    #[serde(rename = "position")]
    pub position: u64,
    /// The highest `seq` that it has heard of.
    pub head: u64,
    pub backlog: u64,
    pub backlog_bytes: u64,
    /// The age of the oldest change that has not arrived.
    pub lag_seconds: u64,
    /// The part of the backlog that has failed, and is tried again.
    pub retrying: u64,
    pub parked: u64,
    /// What the last comparison has left.
    #[serde(rename = "different")]
    pub different: u64,
    /// Files or rows saved since the subscription started.
    pub saved: u64,
    /// Bytes of content that came over the network since the subscription started.
    pub received_bytes: u64,
    /// Why content comes as packets over the broker, if it does.
    pub via_broker: Option<String>,
    pub last_verify: Option<Verification>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionState {
    /// For the broker or the producer.
    #[default]
    Waiting,
    AwaitingApproval,
    /// Its request was returned, revoked or withdrawn.
    Unapproved,
    /// Its producer no longer publishes the share.
    Withdrawn,
    FirstSync,
    Syncing,
    Retrying,
    /// Its tables cannot be written, or its node is disabled, until somebody mends the cause.
    Halted,
    /// Nothing is left to do but what is parked.
    Parked,
    InSync,
}

/// A letter counts once for each of its recipients.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MailboxStatus {
    pub address: Address,
    pub aliases: Vec<Address>,
    pub path: String,
    pub state: MailboxState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// Files in OUT that are being written or read.
    pub pending: u64,
    /// Letters that the broker does not have.
    pub backlog: u64,
    /// Letters that it has taken, and for which no receipt has come.
    pub unreceipted: u64,
    /// The age of the oldest of either kind.
    pub lag_seconds: u64,
    /// Files in ERR.
    pub parked: u64,
    /// The ids of its own letters among those. Absent with over 100 files there, with one that has no note, or while letters are being filed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_letters: Option<Vec<LetterId>>,
    /// Its own letters that were delivered since it started.
    pub delivered: u64,
    /// Letters put into IN since it started.
    pub received: u64,
}

impl MailboxStatus {
    pub const MAX_PARKED_LETTERS: usize = 100;

    /// Whether one of its letters has gone without a receipt for a minute.
    pub fn is_overdue(&self) -> bool {
        self.lag_seconds >= Overdue::LONG.as_secs()
    }

    fn is_ok(&self) -> bool {
        self.problems.is_empty() && self.parked == 0 && !self.is_overdue()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailboxState {
    /// For the broker.
    Waiting,
    /// Some of its letters have no receipt yet.
    Sending,
    Idle,
    /// A state of a later release.
    #[serde(other)]
    Unknown,
}
