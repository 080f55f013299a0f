//! Letters and their trails.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Deserializer, Serialize};
use towpath_wire::{Cause, cause::beside};
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{
    Time,
    db::{Sql, sql},
};

/// How many letters have their steps read at once.
const AT_ONCE: usize = 100;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Letter {
    pub(crate) id: String,
    /// When its sender first took it.
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) node: String,
    pub(crate) sender: String,
    /// The id in its receipts.
    pub(crate) sender_id: String,
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) priority: String,
    #[serde(rename(serialize = "type"))]
    #[schema(rename = "type")]
    pub(crate) kind: Option<String>,
    pub(crate) flight: Option<String>,
    #[serde(deserialize_with = "words")]
    pub(crate) awbs: Vec<String>,
    /// For each recipient, the step that counts.
    #[serde(default)]
    pub(crate) recipients: Vec<Step>,
    /// Oldest first.
    #[serde(default)]
    pub(crate) trail: Vec<Step>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Step {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    letter: String,
    /// It is empty if the letter has none.
    pub(crate) recipient: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    /// waiting, posted, forwarded, delivered or failed; or resent, when its sender took it again.
    pub(crate) stage: String,
    /// The one that told of it.
    pub(crate) node: String,
    #[serde(flatten, with = "beside::NullableReason")]
    #[schema(value_type = crate::cause_fields::ReasonFields)]
    pub(crate) reason: Option<Cause>,
}

fn words<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(text)?
        .split_whitespace()
        .map(str::to_owned)
        .collect())
}

impl LedgerView<'_> {
    pub(crate) async fn letter(&self, id: &str) -> Result<Option<Letter>> {
        let found = self
            .rows(sql!("SELECT * FROM {letters} WHERE id = ?", id))
            .await?;
        Ok(self.with_trails(found).await?.pop())
    }

    pub(super) async fn with_trails(&self, mut letters: Vec<Letter>) -> Result<Vec<Letter>> {
        for some in letters.chunks_mut(AT_ONCE) {
            let ids = Sql::list(some.iter().map(|letter| &letter.id));
            let steps: Vec<Step> = self
                .rows(sql!("SELECT * FROM {letter_steps} WHERE letter IN").then([ids]))
                .await?;
            let mut trails = BTreeMap::<_, Vec<_>>::new();
            for step in steps {
                trails.entry(step.letter.clone()).or_default().push(step);
            }
            for letter in some {
                letter.trail = in_order(trails.remove(&letter.id).unwrap_or_default());
                letter.recipients = latest_of_each(&letter.trail, letter.at);
            }
        }
        Ok(letters)
    }
}

/// Oldest first. Steps of one millisecond are in the order in which they can happen.
fn in_order(mut steps: Vec<Step>) -> Vec<Step> {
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
    // A receipt can be quicker than the sender's note that the broker has the letter, and two clocks differ.
    // The letter was on its way no later than it was delivered.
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

/// For each recipient, its delivery or else its last step.
fn latest_of_each(trail: &[Step], taken_at: Time) -> Vec<Step> {
    let mut latest = BTreeMap::<&str, &Step>::new();
    for step in trail
        .iter()
        .filter(|step| !step.recipient.is_empty() || step.at >= taken_at)
    {
        if step.stage == "resent" {
            // A fault of the letter as a whole ends with its try.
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
