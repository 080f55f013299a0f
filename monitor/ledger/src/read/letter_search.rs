//! Finds letters by their search terms, name and time, newest first. The search reads the ledger in
//! windows, as [`scan`] explains.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::TextPattern;
use utoipa::ToSchema;

use super::letters::{LedgerLetter, attach_trails};
use super::scan::{self, like_pattern};
use super::scoped_db::ScopedDb;
use crate::db::{Sql, sql};
use crate::letters::terms::LetterTerm;

/// A filter for letters. All that is given must match.
#[derive(Default)]
pub struct LetterSearch {
    /// A letter must have at least one term of each group. The search walks the index of the first
    /// group, so the rarest group should come first.
    pub terms: Vec<Vec<LetterTerm>>,
    /// Any part of the name of the letter's file.
    pub name: Option<TextPattern>,
    /// Any part of the sender's or a recipient's address, in upper case. `*` matches anything.
    pub part_of_address: Option<String>,
    /// Any part of an air waybill's number, without the hyphen. `*` matches anything.
    pub part_of_awb: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub before: Option<LetterCursor>,
}

/// Where a search goes on: with the older letters, and with those of the same millisecond that have
/// a lower id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LetterCursor {
    at: i64,
    id: String,
}

impl LetterCursor {
    /// Returns the cursor for all letters from before this millisecond.
    fn before_time(at: i64) -> Self {
        Self {
            at,
            id: String::new(),
        }
    }

    fn of(letter: &LedgerLetter) -> Self {
        Self {
            at: letter.at.timestamp_millis(),
            id: letter.id.clone(),
        }
    }
}

impl fmt::Display for LetterCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.at, self.id)
    }
}

impl FromStr for LetterCursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (at, id) = text.split_once('.').context("it has no dot")?;
        Ok(Self {
            at: at.parse()?,
            id: id.to_owned(),
        })
    }
}

/// One page of a search for letters.
#[derive(Serialize, ToSchema)]
pub struct FoundLetters {
    pub letters: Vec<LedgerLetter>,
    /// If this is set, there may be older letters, even if `letters` is short. Send it as `before`
    /// to get them.
    pub before: Option<String>,
    /// Set if the search ran out of time before `letters` was full. It has not looked at anything
    /// older than this.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub searched_back_to: Option<DateTime<Utc>>,
}

fn term_list(terms: &[LetterTerm]) -> Sql {
    Sql::list(terms.iter().map(|LetterTerm(term)| term))
}

/// Returns the condition that the letter has a term which meets `condition`.
fn has_term(condition: Sql) -> Sql {
    sql!("AND (SELECT count(*) FROM {letter_terms as other} WHERE other.letter = letters.id")
        .append([
            sql!("AND other.at = letters.at AND other.term"),
            condition,
            sql!(") > 0"),
        ])
}

impl LetterSearch {
    /// Returns a query for the letters that may match, from the time `low` up to `high`. The caller
    /// compares the name exactly.
    fn window_query(&self, low: i64, high: &LetterCursor) -> Sql {
        let source = match self.terms.first() {
            None => sql!(
                "SELECT * FROM {letters by letters_by_time} WHERE at BETWEEN ? AND ?",
                low,
                high.at
            ),
            Some(terms) => {
                sql!("SELECT letters.* FROM (SELECT DISTINCT at AS found_at, letter AS found")
                    .append([sql!("FROM {letter_terms} WHERE term IN"), term_list(terms)])
                    .append([sql!("AND at BETWEEN ? AND ?) AS walked", low, high.at)])
                    .append([sql!(
                        "CROSS JOIN {letters} WHERE id = found AND at = found_at"
                    )])
            }
        };
        let name = self
            .name
            .as_ref()
            .map(|name| like_pattern(name.pieces_in_ascii_lower_case()));
        let awb = self
            .part_of_awb
            .as_ref()
            .map(|part| like_pattern(part.split('*')));
        let address = self
            .part_of_address
            .as_ref()
            .map(|part| format!("address {}", like_pattern(part.split('*'))));
        source
            .append([sql!("AND (at < ? OR id < ?)", high.at, &high.id)])
            .append(name.map(|name| sql!("AND lower(name) LIKE ? ESCAPE '!'", name)))
            .append(
                self.name
                    .as_ref()
                    .and_then(|name| scan::non_ascii_condition("name", name.prefix())),
            )
            .append(awb.map(|awb| sql!("AND replace(awbs, '-', '') LIKE ? ESCAPE '!'", awb)))
            .append(
                self.terms
                    .iter()
                    .skip(1)
                    .map(|terms| has_term(sql!("IN").append([term_list(terms)]))),
            )
            .append(address.map(|address| has_term(sql!("LIKE ? ESCAPE '!'", address))))
    }
}

/// Finds up to `limit` letters, newest first, for as long as the time budget lasts.
pub(super) async fn search(
    db: ScopedDb<'_>,
    search: &LetterSearch,
    limit: usize,
) -> Result<FoundLetters> {
    let low = search
        .since
        .map_or(i64::MIN, |since| since.timestamp_millis());
    let until = search
        .until
        .map_or(i64::MAX, |until| until.timestamp_millis());
    let mut before = search
        .before
        .iter()
        .cloned()
        .chain([LetterCursor::before_time(until)])
        .min();
    let mut found: Vec<LedgerLetter> = Vec::new();
    for size in scan::window_sizes() {
        let Some(high) = &before else { break };
        if found.len() >= limit {
            break;
        }
        let end = end_of_letters_window(db, search, low, high.at, size).await?;
        let batch_size = scan::batch_size_for(size, limit);
        let query = search
            .window_query(end.unwrap_or(low), high)
            .append([sql!("ORDER BY at DESC, id DESC LIMIT ?", batch_size as u64)]);
        let mut letters: Vec<LedgerLetter> = db.rows(query).await?;
        // After a full batch, the search goes on within the same window.
        before = letters
            .get(batch_size - 1)
            .map(LetterCursor::of)
            .or(end.map(LetterCursor::before_time));
        letters.retain(|letter| {
            search
                .name
                .as_ref()
                .is_none_or(|name| name.matches(&letter.name))
        });
        found.extend(letters);
    }
    if found.len() > limit {
        found.truncate(limit);
        before = found.last().map(LetterCursor::of);
    }
    let unfinished = before.as_ref().filter(|_| found.len() < limit);
    Ok(FoundLetters {
        searched_back_to: unfinished
            .and_then(|reached| DateTime::from_timestamp_millis(reached.at)),
        before: before.map(|cursor| cursor.to_string()),
        letters: attach_trails(db, found).await?,
    })
}

/// Returns the time at which the window of `size` entries before `high` ends, or `None` if the
/// window reaches back to `low`.
async fn end_of_letters_window(
    db: ScopedDb<'_>,
    search: &LetterSearch,
    low: i64,
    high: i64,
    size: i64,
) -> Result<Option<i64>> {
    let Some(terms) = search.terms.first() else {
        return db.letter_time_before(low, high, size).await;
    };
    let mut end = None;
    for LetterTerm(term) in terms {
        let text = "SELECT at FROM {letter_terms} WHERE term = ? AND at >= ? AND at < ?
            ORDER BY at DESC LIMIT 1 OFFSET ?";
        end = end.max(db.number(sql!(text, term, low, high, size)).await?);
    }
    Ok(end)
}

/// Returns whether any letter has the term.
pub(super) async fn is_term_used(db: ScopedDb<'_>, LetterTerm(term): &LetterTerm) -> Result<bool> {
    let query = sql!("SELECT at FROM {letter_terms} WHERE term = ? LIMIT 1", term);
    Ok(db.number(query).await?.is_some())
}
