//! Parses the filters of a list as people type them. An empty filter is `None`.
//!
//! Each refusal is in the caller's language and names its field, so that a page can show it beside
//! that field.

use std::collections::BTreeSet;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::CatalogueSearch;
use towpath_wire::{Cause, Name, ShareId};
use towpath_words::{Locale, half_width};

use crate::access::ViewerCaller;

/// How many shares a field suggests.
const MAX_SUGGESTIONS: usize = 1000;
/// A longer text could not be a part of any path or log line.
const MAX_TEXT_BYTES: usize = 4096;

/// Returns the refusal of a request because of one field.
pub(crate) fn field_refusal(field: &str, why: impl Into<Cause>) -> ApiError {
    ApiError::bad_request(why).in_field(field)
}

/// Trims a name and brings it to lower case and half-width characters, in which names are stored.
/// Returns `None` if nothing is left.
pub(crate) fn normalised(typed: &str) -> Option<String> {
    Some(half_width(typed).trim().to_lowercase()).filter(|text| !text.is_empty())
}

/// Returns the start of what was typed, to be quoted in a message.
pub(crate) fn excerpt(typed: &str) -> String {
    format!("{:.60}", typed.trim())
}

/// Parses a text to search for.
pub(crate) fn text(typed: &str, locale: Locale) -> ApiResult<Option<String>> {
    if typed.len() > MAX_TEXT_BYTES {
        return Err(field_refusal(
            "text",
            locale.say("That is too long to search for. Write a part of it."),
        ));
    }
    Ok(Some(typed.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// Parses the start of a period.
pub(crate) fn since(typed: &str, locale: Locale) -> ApiResult<Option<DateTime<Utc>>> {
    if normalised(typed).is_none() {
        return Ok(None);
    }
    let since = locale.parse_time(typed, Utc::now());
    since.map(Some).map_err(|why| field_refusal("since", why))
}

/// Parses the end of a period, which is not a part of it. If a day is given, the period includes
/// all of that day.
pub(crate) fn until(typed: &str, locale: Locale) -> ApiResult<Option<DateTime<Utc>>> {
    if normalised(typed).is_none() {
        return Ok(None);
    }
    let until = locale.parse_period_end(typed, Utc::now());
    until.map(Some).map_err(|why| field_refusal("until", why))
}

/// Parses the first and the last day of a period. The last defaults to today, and the first to 30
/// days before the last.
pub(crate) fn days(first: &str, last: &str, locale: Locale) -> ApiResult<[NaiveDate; 2]> {
    let end = until(last, locale)?.map_or_else(Utc::now, |end| end - TimeDelta::milliseconds(1));
    let start = since(first, locale)?.unwrap_or(end - TimeDelta::days(30));
    Ok([locale.day(start), locale.day(end)])
}

pub(crate) fn node(typed: &str, locale: Locale) -> ApiResult<Option<Name>> {
    let why = || {
        locale.fill(
            "“{text}” is not the name of a node.",
            &[("text", &excerpt(typed))],
        )
    };
    normalised(typed)
        .map(|name| name.parse().map_err(|_| field_refusal("node", why())))
        .transpose()
}

/// Parses one of a few words, as the API spells them.
pub(crate) fn choice(
    field: &str,
    typed: &str,
    choices: &[&'static str],
    locale: Locale,
) -> ApiResult<Option<&'static str>> {
    let Some(word) = normalised(typed) else {
        return Ok(None);
    };
    let chosen = choices.iter().copied().find(|choice| *choice == word);
    chosen.map(Some).ok_or_else(|| {
        field_refusal(
            field,
            locale.count("Choose one of these: {n}.", choices.join(", ")),
        )
    })
}

/// Parses a share. Its name is enough without its node's, if only one node in the caller's scope
/// has such a share.
pub(crate) async fn share(typed: &str, caller: &ViewerCaller) -> ApiResult<Option<ShareId>> {
    let Some(text) = normalised(typed) else {
        return Ok(None);
    };
    if let Ok(share) = text.parse() {
        return Ok(Some(share));
    }
    let mut candidates = BTreeSet::new();
    if let Ok(name) = text.parse::<Name>() {
        candidates
            .extend(in_catalogue(caller, text, usize::MAX).filter(|share| share.share == name));
        if candidates.is_empty() {
            // The ledger also knows shares that are withdrawn, or that never were in the catalogue.
            candidates.extend(caller.ledger().shares_named(&name).await?);
        }
    }
    let why = match candidates.len() {
        1 => return Ok(candidates.pop_first()),
        0 => caller.locale.fill(
            "No share is called “{text}”. Write its node and its name, as in centre.grid.",
            &[("text", &excerpt(typed))],
        ),
        _ => {
            let names = Vec::from_iter(candidates.iter().take(10).map(ToString::to_string));
            caller.locale.count(
                "Several shares have that name. Write one of them, such as {n}.",
                names.join(", "),
            )
        }
    };
    Err(field_refusal("share", why))
}

/// Parses the cursor that the previous page of a list gave as `before`.
pub(crate) fn cursor<T: FromStr>(given: Option<&str>, locale: Locale) -> ApiResult<Option<T>> {
    let why = locale.say("This link to a further page is broken. Search again.");
    given
        .map(|text| text.parse().map_err(|_| field_refusal("before", why)))
        .transpose()
}

/// Returns the shares that a filter's field suggests.
pub(crate) fn suggested_shares(caller: &ViewerCaller) -> Vec<ShareId> {
    in_catalogue(caller, String::new(), MAX_SUGGESTIONS).collect()
}

/// Returns the shares in the caller's catalogue that match the text.
fn in_catalogue(
    caller: &ViewerCaller,
    text: String,
    limit: usize,
) -> impl Iterator<Item = ShareId> {
    let search = CatalogueSearch {
        text,
        ..CatalogueSearch::default()
    };
    let found = caller.registry().catalogue(&caller.actor(), &search, limit);
    found.entries.into_iter().map(|entry| entry.share)
}
