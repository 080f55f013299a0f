//! Finds letters, newest first.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{
    Term, Time,
    db::{Sql, sql},
};

/// Of the steps of one answer, the newest.
const MOST_STEPS: i64 = 20_000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Letter {
    pub(crate) id: String,
    /// When its sender took it.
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
    /// waiting, posted, forwarded, delivered or failed.
    pub(crate) stage: String,
    /// The one that told of it.
    pub(crate) node: String,
    pub(crate) reason: Option<String>,
}

fn words<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(text)?.split_whitespace().map(str::to_owned).collect())
}

pub(crate) struct LetterSearch {
    /// The rarest comes first.
    pub(crate) terms: Vec<Term>,
    pub(crate) since: Option<Time>,
    pub(crate) until: Option<Time>,
    /// The id of the letter after which to go on.
    pub(crate) before: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct FoundLetters {
    pub(crate) letters: Vec<Letter>,
    /// There may be older ones. Ask again with this as `before`.
    pub(crate) before: Option<String>,
}

impl LedgerView<'_> {
    pub(crate) async fn letters(&self, search: &LetterSearch, limit: usize) -> Result<FoundLetters> {
        let source = match search.terms.first() {
            Some(Term(term)) => {
                sql!("(SELECT at, letter FROM {letter_terms} WHERE term = ?) AS found WHERE 1 = 1", term)
            }
            None => sql!("(SELECT at, id AS letter FROM {letters}) AS found WHERE 1 = 1"),
        };
        let others = search.terms.iter().skip(1).map(|Term(term)| {
            sql!("AND (SELECT count(*) FROM {letter_terms as other} WHERE term = ? AND other.at = found.at AND other.letter = found.letter) > 0", term)
        });
        let last = match &search.before {
            Some(id) => {
                self.number(sql!("SELECT at FROM {letters} WHERE id = ?", id)).await?.or(Some(i64::MIN))
            }
            None => None,
        };
        let newest = sql!("SELECT at, letter FROM")
            .then([source])
            .then(others)
            .then([sql!("AND (SELECT count(*) FROM {letters as own} WHERE own.id = found.letter AND own.at = found.at) > 0")])
            .then(search.since.map(|since| sql!("AND at >= ?", since)))
            .then(search.until.map(|until| sql!("AND at < ?", until)))
            .then(last.map(|at| sql!("AND at <= ? AND (at < ? OR letter < ?)", at, at, search.before.as_ref())))
            .then([sql!("ORDER BY at DESC, letter DESC LIMIT ?", limit as u64)]);
        let query = sql!("SELECT letters.* FROM (").then([
            newest,
            sql!(") AS page CROSS JOIN {letters} WHERE id = letter ORDER BY letters.at DESC, id DESC"),
        ]);
        let letters = self.with_trails(self.rows(query).await?).await?;
        Ok(FoundLetters { before: letters.get(limit - 1).map(|last| last.id.clone()), letters })
    }

    pub(crate) async fn letter(&self, id: &str) -> Result<Option<Letter>> {
        let found = self.rows(sql!("SELECT * FROM {letters} WHERE id = ?", id)).await?;
        Ok(self.with_trails(found).await?.pop())
    }

    async fn with_trails(&self, mut letters: Vec<Letter>) -> Result<Vec<Letter>> {
        let ids = Sql::list(letters.iter().map(|letter| &letter.id));
        let query = sql!("SELECT * FROM {letter_steps} WHERE letter IN")
            .then([ids, sql!("ORDER BY at DESC LIMIT ?", MOST_STEPS)]);
        let mut steps: Vec<Step> = self.rows(query).await?;
        // A receipt can be quicker than the sender's note that the broker has the letter, and two clocks differ.
        let rank = |step: &Step| {
            ["waiting", "forwarded", "posted"].iter().position(|stage| *stage == step.stage).unwrap_or(3)
        };
        steps.sort_by_key(|step| (step.stage == "delivered", step.at, rank(step)));
        let mut trails = BTreeMap::<_, Vec<_>>::new();
        steps.into_iter().for_each(|step| trails.entry(step.letter.clone()).or_default().push(step));
        for letter in &mut letters {
            letter.trail = trails.remove(&letter.id).unwrap_or_default();
            // A fault of an earlier try is over.
            let current =
                letter.trail.iter().filter(|step| !step.recipient.is_empty() || step.at >= letter.at);
            let latest = BTreeMap::from_iter(current.map(|step| (&step.recipient, step.clone())));
            letter.recipients = latest.into_values().collect();
        }
        Ok(letters)
    }
}
