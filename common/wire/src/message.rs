//! The envelope that all messages share, and the list of all kinds of message.

use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::command::{CommandReport, RemoteCommand};
use crate::health::{HealthReport, Heartbeat};
use crate::log::LogBatch;
use crate::mail::{DeliveryProbe, LetterBatch, LetterReceipts, TrailBatch};
use crate::outbox::{OutboxHeader, OutboxStart, ResendRequest, ResendResponse};
use crate::trust::{
    CatalogueResults, CatalogueSearch, JoinRequest, KeyId, NodeRegistration, RegistrationResponse,
    ShareKey, SignedDirectory,
};
use crate::{
    Cause, DigestRequest, DigestResponse, JournalPage, ListRequest, Name, Notice, Packet,
    PacketRequest, Receipts, RowNotice, RowRequest, RowResult, ShareHead, StreamOffset,
    SubscriberProgress, Summary,
};

/// The format's version. It rises only for a change that an older reader would misread, and not for
/// new fields or kinds.
pub(crate) const VERSION: u32 = 1;

/// One message between nodes: an envelope, and a body whose `kind` says what it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    /// The version of the format.
    #[schemars(extend("const" = VERSION))]
    pub(crate) v: u32,
    /// Chosen by the sender. A response repeats it as `reply_to`.
    #[serde(default)]
    pub id: String,
    /// The sending node.
    pub source: Name,
    /// The receiving node. `"*"` stands for everyone.
    #[serde(default, with = "recipient")]
    #[schemars(with = "String")]
    pub to: Option<Name>,
    #[serde(default, deserialize_with = "crate::time::required")]
    pub sent_at: DateTime<Utc>,
    /// The `id` of the request that this answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// The message's place in its sender's outbox, if it is kept there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outbox: Option<OutboxHeader>,
    /// Whether the sender is in the directory and has signed this message. The receiving node sets
    /// this; it is not sent.
    #[serde(skip)]
    pub is_verified: bool,
    #[serde(flatten)]
    pub body: Body,
}

/// The content of a message. The JSON field `kind` names the variant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Body {
    /// A producer announces changed files.
    Files(Notice),
    /// A producer announces a batch of changed rows.
    Rows(RowNotice),
    /// A producer says how far it has announced.
    Head(ShareHead),
    /// A subscriber reports what it did with some changes.
    Receipts(Receipts),
    /// A subscriber reports its checkpoint and backlog.
    Progress(SubscriberProgress),
    /// A subscriber requests a page of the journal.
    #[serde(rename = "list")]
    ListRequest(ListRequest),
    /// The response to `list`.
    #[serde(rename = "page")]
    JournalPage(JournalPage),
    /// A subscriber requests digests, for a verification.
    #[serde(rename = "digest")]
    DigestRequest(DigestRequest),
    /// The response to `digest`.
    #[serde(rename = "digests")]
    DigestResponse(DigestResponse),
    /// A subscriber queries a share of rows.
    #[serde(rename = "select")]
    RowRequest(RowRequest),
    /// The response to `select`.
    #[serde(rename = "extract")]
    RowResult(RowResult),
    /// A subscriber requests content over the broker.
    #[serde(rename = "read")]
    PacketRequest(PacketRequest),
    /// The response to `read`.
    Packet(Packet),
    /// A mailbox sends letters.
    Letters(LetterBatch),
    /// A sender probes which of its letters have arrived.
    #[serde(rename = "roll")]
    DeliveryProbe(DeliveryProbe),
    /// A mailbox answers letters, or a probe.
    LetterReceipts(LetterReceipts),
    /// A sender reports the progress of its letters to the monitor.
    Trails(TrailBatch),
    /// A producer reports its changes to the monitor.
    Summary(Summary),
    /// A node starts a new epoch of its outbox.
    #[serde(rename = "started")]
    OutboxStart(OutboxStart),
    /// The offset of the last outbox message that the node has published.
    OutboxHead(StreamOffset),
    /// A monitor requests the outbox messages that it lacks.
    #[serde(rename = "resend")]
    ResendRequest(ResendRequest),
    /// The response to `resend`.
    #[serde(rename = "resent")]
    ResendResponse(ResendResponse),
    /// A node's heartbeat.
    #[serde(rename = "pulse")]
    Heartbeat(Heartbeat),
    /// A node reports its whole state to the monitor.
    Health(Box<HealthReport>),
    /// Requests a node's health report even though it has not changed. The response has the same
    /// kind.
    #[serde(rename = "refresh")]
    HealthRequest,
    /// A node sends its warnings and errors to the monitor.
    Log(LogBatch),
    /// Requests the monitor's time. The response has the same kind.
    Clock(ClockReading),
    /// A monitor gives a node a command.
    #[serde(rename = "order")]
    RemoteCommand(RemoteCommand),
    /// The replies to an `order`.
    #[serde(rename = "report")]
    CommandReport(CommandReport),
    /// A node asks to join a monitor.
    Join(JoinRequest),
    /// A monitor publishes its signed directory.
    Directory(SignedDirectory),
    /// Travels through a node's directory queue. From the monitor, it makes the node register
    /// again. From the node itself, it is a barrier: when it returns, the node has read all
    /// directories that were waiting.
    #[serde(rename = "nudge")]
    Barrier,
    /// Informs a node that its messages are being dropped, because the sender has already seen
    /// messages of a later run of that node. This happens after a restore with a clock that is
    /// behind.
    #[serde(rename = "outrun")]
    StaleSession {
        /// The run that the node must pass.
        run: i64,
    },
    /// A node registers its shares, subscriptions and addresses.
    Register(NodeRegistration),
    /// The response to `register`.
    Registered(RegistrationResponse),
    /// A node searches the monitor's catalogue.
    #[serde(rename = "search")]
    CatalogueSearch(CatalogueSearch),
    /// The response to `search`.
    Catalogue(CatalogueResults),
    /// A subscriber requests one of a share's keys from its producer.
    #[serde(rename = "key")]
    ShareKeyRequest { key_id: KeyId },
    /// The response to `key`.
    ShareKey(ShareKey),
    /// The response to any request that cannot be fulfilled.
    Refusal(RequestRefusal),
    /// A kind that only a later release knows.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// The sender's current time. Any monitor answers it with its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClockReading {
    #[serde(deserialize_with = "crate::time::required")]
    pub now: DateTime<Utc>,
}

/// Says why a request cannot be fulfilled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestRefusal {
    #[serde(flatten, with = "beside::Reason")]
    pub reason: Cause,
    /// The thing that was requested no longer exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gone: bool,
}

impl Message {
    /// Makes a message with a new id, dated now.
    pub fn new(source: Name, to: Option<Name>, body: Body) -> Self {
        let id = uuid::Uuid::new_v4().simple().to_string();
        Self {
            v: VERSION,
            id,
            source,
            to,
            sent_at: Utc::now().trunc_subsecs(3),
            reply_to: None,
            outbox: None,
            is_verified: false,
            body,
        }
    }
}

/// Spells the absence of a recipient as `"*"`.
mod recipient {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Name;

    pub(super) fn serialize<S: Serializer>(
        to: &Option<Name>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(to.as_ref().map_or("*", Name::as_str))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Name>, D::Error> {
        let text = String::deserialize(deserializer)?;
        (text != "*")
            .then(|| text.parse())
            .transpose()
            .map_err(Error::custom)
    }
}
