//! Where a letter is, and who has had it.

use axum::{Json, extract::Path};
use serde::Deserialize;
use towpath_node::api::{Query, Refusal, optional};
use utoipa::IntoParams;

use super::Reply;
use crate::{
    console::{access::Viewer, ask},
    ledger::{FoundLetters, Letter, LetterSearch, Term},
};

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct LetterQuery {
    /// Its sender or one of its recipients.
    pub(crate) address: String,
    /// The number of an air waybill.
    pub(crate) awb: String,
    /// With its carrier.
    pub(crate) flight: String,
    /// Only those that have failed for a recipient at some time.
    pub(crate) failed: bool,
    pub(crate) since: String,
    pub(crate) until: String,
    /// From the answer before.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Letters with their trails, newest first.
#[utoipa::path(get, path = "/letters", operation_id = "letters", params(LetterQuery), responses((status = OK, body = FoundLetters)))]
pub(crate) async fn search(caller: Viewer, Query(asked): Query<LetterQuery>) -> Reply<FoundLetters> {
    let terms = [
        optional::<String>(&asked.awb)?.as_deref().map(Term::awb),
        asked.failed.then(Term::failed),
        optional::<String>(&asked.flight)?.as_deref().map(Term::flight),
        optional(&asked.address)?.as_ref().map(Term::address),
    ];
    let search = LetterSearch {
        terms: terms.into_iter().flatten().collect(),
        since: ask::moment(&asked.since, caller.voice)?,
        until: ask::moment(&asked.until, caller.voice)?,
        before: asked.before,
    };
    Ok(Json(
        caller
            .monitor
            .ledger
            .view(&caller.scope)
            .letters(&search, ask::limit(asked.limit).min(1000) as usize)
            .await?,
    ))
}

/// One letter with its trail.
#[utoipa::path(get, path = "/letters/{id}", operation_id = "letter", responses((status = OK, body = Letter)))]
pub(crate) async fn one(caller: Viewer, Path(id): Path<String>) -> Reply<Letter> {
    caller
        .monitor
        .ledger
        .view(&caller.scope)
        .letter(&id)
        .await?
        .map(Json)
        .ok_or_else(|| Refusal::unknown("such letter"))
}
