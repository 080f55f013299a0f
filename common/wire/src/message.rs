//! The envelope that all messages share.

use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Digest, Digests, Extract, Head, List, Mark, Name, Notice, Packet, Page, Progress, Read,
    Receipts, Rows, Select, Summary,
    cause::beside,
    command::{Order, Report},
    health::{Health, Pulse},
    log::Log,
    mail::{LetterReceipts, Letters, Roll, Trails},
    outbox::{Numbering, Resend, Resent, Started},
    trust::{Catalogue, Join, KeyId, Registered, Registration, Search, ShareKey, SignedDirectory},
};

/// Rises only for a change that an older reader would misread. New fields and kinds keep it.
pub(crate) const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    #[schemars(extend("const" = VERSION))]
    pub(crate) v: u32,
    #[serde(default)]
    pub id: String,
    pub source: Name,
    /// Everyone is written `"*"`.
    #[serde(default, with = "recipient")]
    #[schemars(with = "String")]
    pub to: Option<Name>,
    #[serde(default, deserialize_with = "crate::time::required")]
    pub sent_at: DateTime<Utc>,
    /// The `id` of the request that this answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// Its place in its sender's outbox, if it is kept there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outbox: Option<Numbering>,
    /// Its sender is in the directory, and has signed it.
    #[serde(skip)]
    pub is_verified: bool,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Body {
    Files(Notice),
    Rows(Rows),
    Head(Head),
    Receipts(Receipts),
    Progress(Progress),
    #[serde(rename = "list")]
    List(List),
    #[serde(rename = "page")]
    Page(Page),
    #[serde(rename = "digest")]
    Digest(Digest),
    #[serde(rename = "digests")]
    Digests(Digests),
    #[serde(rename = "select")]
    Select(Select),
    #[serde(rename = "extract")]
    Extract(Extract),
    #[serde(rename = "read")]
    Read(Read),
    Packet(Packet),
    Letters(Letters),
    #[serde(rename = "roll")]
    Roll(Roll),
    LetterReceipts(LetterReceipts),
    Trails(Trails),
    Summary(Summary),
    #[serde(rename = "started")]
    Started(Started),
    /// The last message of the outbox that has been published.
    OutboxHead(Mark),
    #[serde(rename = "resend")]
    Resend(Resend),
    #[serde(rename = "resent")]
    Resent(Resent),
    #[serde(rename = "pulse")]
    Pulse(Pulse),
    Health(Box<Health>),
    /// Has a node send its health again, though it has not changed. It is its own answer.
    #[serde(rename = "refresh")]
    Refresh,
    Log(Log),
    Clock(Clock),
    #[serde(rename = "order")]
    Order(Order),
    #[serde(rename = "report")]
    Report(Report),
    Join(Join),
    Directory(SignedDirectory),
    /// Has a node register again.
    #[serde(rename = "nudge")]
    Nudge,
    /// Tells a node that its messages are dropped, since the sender has had some of this later run of its.
    #[serde(rename = "outrun")]
    Outrun {
        run: i64,
    },
    Register(Registration),
    Registered(Registered),
    #[serde(rename = "search")]
    Search(Search),
    Catalogue(Catalogue),
    /// Asks a producer for a [`Self::ShareKey`].
    #[serde(rename = "key")]
    Key {
        key_id: KeyId,
    },
    ShareKey(ShareKey),
    Refusal(Refusal),
    /// A kind of a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Asks any monitor for the time, and is answered with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Clock {
    #[serde(deserialize_with = "crate::time::required")]
    pub now: DateTime<Utc>,
}

/// The answer to a request that cannot be met.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    #[serde(flatten, with = "beside::Reason")]
    pub reason: Cause,
    /// What was asked for no longer exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gone: bool,
}

impl Message {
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

mod recipient {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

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
