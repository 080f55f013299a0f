//! Reads letters with their trails, and works out each recipient's present state from the trail.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use towpath_wire::Cause;
use towpath_wire::cause::beside;
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::db::{Sql, sql};

/// How many letters have their steps read in one query.
const LETTERS_PER_QUERY: usize = 100;

/// An addressed file that a mailbox has sent.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LedgerLetter {
    pub id: String,
    /// When the sender first took the letter from OUT.
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub node: String,
    pub sender: String,
    /// The id that the letter has in its receipts.
    pub sender_id: String,
    pub name: String,
    pub size: u64,
    pub priority: String,
    #[serde(rename(serialize = "type"))]
    #[schema(rename = "type")]
    pub kind: Option<String>,
    pub flight: Option<String>,
    #[serde(deserialize_with = "deserialize_words")]
    pub awbs: Vec<String>,
    /// For each recipient, its delivery or else its last step.
    #[serde(default)]
    pub recipients: Vec<LedgerLetterStep>,
    /// All steps, oldest first.
    #[serde(default)]
    pub trail: Vec<LedgerLetterStep>,
}

/// One thing that happened to a letter.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LedgerLetterStep {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    letter: String,
    /// The recipient's address. It is empty for a step of the whole letter, or if the letter has no
    /// recipient.
    pub recipient: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    /// One of waiting, posted, forwarded, delivered and failed; or resent, when the sender took the
    /// letter again.
    pub stage: String,
    /// The node that reported the step.
    pub node: String,
    #[serde(flatten, with = "beside::NullableReason")]
    #[schema(value_type = crate::cause_fields::ReasonFields)]
    pub reason: Option<Cause>,
}

/// Reads a list that is stored as words with spaces between them.
fn deserialize_words<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(text)?
        .split_whitespace()
        .map(str::to_owned)
        .collect())
}

pub(super) async fn letter(db: ScopedDb<'_>, id: &str) -> Result<Option<LedgerLetter>> {
    let found = db
        .rows(sql!("SELECT * FROM {letters} WHERE id = ?", id))
        .await?;
    Ok(attach_trails(db, found).await?.pop())
}

/// Fills in the trail and the recipients of these letters.
pub(super) async fn attach_trails(
    db: ScopedDb<'_>,
    mut letters: Vec<LedgerLetter>,
) -> Result<Vec<LedgerLetter>> {
    for chunk in letters.chunks_mut(LETTERS_PER_QUERY) {
        let ids = Sql::list(chunk.iter().map(|letter| &letter.id));
        let steps: Vec<LedgerLetterStep> = db
            .rows(sql!("SELECT * FROM {letter_steps} WHERE letter IN").append([ids]))
            .await?;
        let mut trails = BTreeMap::<_, Vec<_>>::new();
        for step in steps {
            trails.entry(step.letter.clone()).or_default().push(step);
        }
        for letter in chunk {
            letter.trail = sort_steps(trails.remove(&letter.id).unwrap_or_default());
            letter.recipients = current_steps(&letter.trail, letter.at);
        }
    }
    Ok(letters)
}

/// Sorts steps oldest first. Steps of the same millisecond are put in the order in which they can
/// happen.
fn sort_steps(mut steps: Vec<LedgerLetterStep>) -> Vec<LedgerLetterStep> {
    const STAGES: [&str; 6] = [
        "resent",
        "waiting",
        "forwarded",
        "posted",
        "failed",
        "delivered",
    ];
    let mut delivered_at = BTreeMap::new();
    for step in steps.iter().filter(|step| step.stage == "delivered") {
        let last = delivered_at
            .entry(step.recipient.clone())
            .or_insert(step.at);
        *last = step.at.max(*last);
    }
    // A receipt can be quicker than the sender's note that the broker has the letter, and two
    // clocks differ. But the letter was on its way no later than it was delivered.
    for step in steps.iter_mut().filter(|step| step.stage != "failed") {
        step.at = delivered_at
            .get(&step.recipient)
            .map_or(step.at, |delivered| step.at.min(*delivered));
    }
    steps.sort_by_cached_key(|step| {
        (
            step.at,
            STAGES.iter().position(|stage| *stage == step.stage),
            step.recipient.clone(),
        )
    });
    steps
}

/// Returns for each recipient its delivery, or else its last step.
fn current_steps(trail: &[LedgerLetterStep], taken_at: DateTime<Utc>) -> Vec<LedgerLetterStep> {
    let mut latest = BTreeMap::<&str, &LedgerLetterStep>::new();
    for step in trail
        .iter()
        .filter(|step| !step.recipient.is_empty() || step.at >= taken_at)
    {
        if step.stage == "resent" {
            // A failure of the whole letter ends when the letter is tried again.
            latest.remove("");
        } else if latest
            .get(step.recipient.as_str())
            .is_none_or(|known| known.stage != "delivered")
        {
            latest.insert(&step.recipient, step);
        }
    }
    latest.into_values().cloned().collect()
}
