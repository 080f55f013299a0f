//! A node's report on itself, which `towpath status` shows.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::command::Verification;
use crate::mail::LetterId;
use crate::{Address, Cause, Name, OverdueItem, ShareId, ShareKind, cause};

/// The state of a node and of all that it runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub node: Name,
    /// The release of Towpath.
    pub version: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: DateTime<Utc>,
    /// Nothing in this report needs a person's attention.
    pub ok: bool,
    /// The problems of the node as a whole.
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    pub broker: BrokerStatus,
    /// Absent if the node has joined no monitor.
    pub directory: Option<DirectoryStatus>,
    pub shares: Vec<ShareStatus>,
    pub subscriptions: Vec<SubscriptionStatus>,
    pub mailboxes: Vec<MailboxStatus>,
}

impl Status {
    /// Computes `ok` from the other fields.
    pub fn with_ok_computed(self) -> Self {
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

/// The state of the node's connection to its broker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerStatus {
    /// The broker's address, without the password.
    pub address: String,
    pub connected: bool,
    #[serde(flatten, with = "beside::Problem")]
    pub problem: Option<Cause>,
}

/// The monitor that the node has joined, and the version of its directory that the node has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryStatus {
    pub monitor: Name,
    pub version: i64,
    pub organisation: String,
    pub forgeries: Option<ForgerySummary>,
}

/// Recent messages that were rejected as forged. The count goes on for as long as they come less
/// than ten minutes apart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForgerySummary {
    pub count: u64,
    /// What was wrong with the last such message.
    #[serde(flatten, with = "beside::Last")]
    pub last: Cause,
}

/// The state of one share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareStatus {
    pub share: ShareId,
    /// The share's folder, or its database without the password.
    pub path: String,
    pub state: ShareState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// The `seq` at the end of the journal.
    pub seq: u64,
    /// The number of changes, or batches of rows, that the broker has not yet confirmed.
    pub backlog: u64,
    pub subscribers: Vec<SubscriberStatus>,
    #[serde(flatten)]
    pub details: ShareDetails,
}

/// The part of a share's status that depends on its kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "of", rename_all = "lowercase")]
pub enum ShareDetails {
    Files(FolderShareDetails),
    Rows(TableShareDetails),
}

/// The status of a share of a folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FolderShareDetails {
    /// Why the folder is polled, if it is.
    pub polling: Option<String>,
    pub files: u64,
    pub bytes: u64,
    /// The number of files that are being written, are settling, or are being read.
    pub pending: u64,
    /// How many entries of the folder are not shared, by reason.
    pub skipped: BTreeMap<NotSharedReason, u64>,
    /// Names files that have been pending for a minute, and some that are skipped although no
    /// setting asks for that.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// The number of files that were read for their hash since the share started.
    pub hashed: u64,
    /// The bytes of content that were sent to subscribers since the share started.
    pub sent_bytes: u64,
    /// The number of versions that `hold` keeps now.
    pub held: u64,
    /// The size of those versions.
    pub held_bytes: u64,
    pub groups: Vec<GroupStatus>,
}

/// The status of a share of tables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableShareDetails {
    /// Each table's name, with its `capture`.
    pub tables: BTreeMap<String, String>,
    /// The number of rows that entered the journal since the share started.
    pub captured: u64,
    pub journal_bytes: u64,
    /// Why some tables are compared more often than would otherwise be necessary.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
}

/// A group as its producer sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    pub name: Name,
    /// The members whose lease has not expired.
    pub members: Vec<Name>,
    /// The number of changes that the group has not finished.
    pub backlog: u64,
}

/// How a share is finding changes now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShareState {
    Scanning,
    Watching,
    Polling,
    Halted,
}

/// Why an entry of a shared folder is not shared.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum NotSharedReason {
    Excluded,
    Temporary,
    Symlink,
    /// A socket, pipe or device.
    Special,
    Unreadable,
}

impl NotSharedReason {
    /// Explains a skip that the user did not ask for. The text continues a sentence that starts
    /// with the path.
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
    /// The subscription has saved all that the share's journal holds for it.
    pub in_sync: bool,
    pub backlog: u64,
    pub parked: u64,
    /// The reason in the latest receipt for a failure, for as long as anything is outstanding.
    pub last_failure: Option<String>,
}

/// The state of one subscription's work on one share. A subscription with `*` has one for each
/// share that it has found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionStatus {
    pub name: String,
    pub from: String,
    #[serde(rename = "of")]
    pub kind: ShareKind,
    /// The destination folder, or the database without the password.
    pub path: String,
    pub state: SubscriptionState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// Things that are worth knowing, but need no action.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// The `seq` up to which the subscription knows of every change.
    #[serde(rename = "position")]
    pub checkpoint: u64,
    /// The highest `seq` that the subscription has seen.
    pub head: u64,
    pub backlog: u64,
    pub backlog_bytes: u64,
    /// The age of the oldest change that has not arrived.
    pub lag_seconds: u64,
    /// The part of the backlog that has failed, and is being retried.
    pub retrying: u64,
    pub parked: u64,
    /// How many differences the last verification has left.
    #[serde(rename = "different")]
    pub differences: u64,
    /// The number of files or rows saved since the subscription started.
    pub saved: u64,
    /// Bytes of content that came over the network since the subscription started.
    pub received_bytes: u64,
    /// Why content comes as packets over the broker, if it does.
    pub via_broker: Option<String>,
    pub last_verify: Option<Verification>,
}

/// What a subscription is doing about a share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionState {
    /// Waiting for the broker or the producer.
    #[default]
    Waiting,
    AwaitingApproval,
    /// The request for the share was returned, revoked or withdrawn.
    Unapproved,
    /// The producer no longer publishes the share.
    Withdrawn,
    FirstSync,
    Syncing,
    Retrying,
    /// The tables cannot be written, or the node is disabled. Somebody must fix the cause.
    Halted,
    /// Nothing is left to do but what is parked.
    Parked,
    InSync,
}

/// The state of one mailbox. A letter counts once for each of its recipients.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MailboxStatus {
    pub address: Address,
    pub aliases: Vec<Address>,
    pub path: String,
    pub state: MailboxState,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// The number of files in OUT that are being written or read.
    pub pending: u64,
    /// The number of letters that the broker does not have yet.
    pub backlog: u64,
    /// The number of letters that the broker has accepted, and for which no receipt has come.
    pub unreceipted: u64,
    /// The age of the oldest letter in `backlog` or `unreceipted`.
    pub lag_seconds: u64,
    /// The number of files in ERR.
    pub parked: u64,
    /// The ids of the mailbox's own letters in ERR. Absent if ERR has over 100 files or a file
    /// without a note, and while letters are being moved there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_letters: Option<Vec<LetterId>>,
    /// The number of the mailbox's own letters that were delivered since it started.
    pub delivered: u64,
    /// The number of letters that were put into IN since the mailbox started.
    pub received: u64,
}

impl MailboxStatus {
    /// With more files than this in ERR, `parked_letters` is absent.
    pub const MAX_PARKED_LETTERS: usize = 100;

    /// Whether one of the mailbox's letters has had no receipt for a minute.
    pub fn is_overdue(&self) -> bool {
        self.lag_seconds >= OverdueItem::REPORT_DELAY.as_secs()
    }

    fn is_ok(&self) -> bool {
        self.problems.is_empty() && self.parked == 0 && !self.is_overdue()
    }
}

/// What a mailbox is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailboxState {
    /// Waiting for the broker.
    Waiting,
    /// Some letters have no receipt yet.
    Sending,
    Idle,
    /// A state that only a later release knows.
    #[serde(other)]
    Unknown,
}
