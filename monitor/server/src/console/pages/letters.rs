//! The letters' pages.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_node::api::{Answer, Query};

use super::{show, view::View};
use crate::{
    console::api::letters::{self as api, LetterQuery},
    ledger::{FoundLetters, Letter},
};

#[derive(Template)]
#[template(path = "letters.html")]
struct Search<'a> {
    v: &'a View,
    q: LetterQuery,
    found: FoundLetters,
}

pub(super) async fn search(v: View, asked: Answer<Query<LetterQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        Ok(Search { v: &v, found: api::search(v.caller(), Query(q.clone())).await?.0, q })
    })
    .await
}

#[derive(Template)]
#[template(path = "letter.html")]
struct One<'a> {
    v: &'a View,
    letter: Letter,
}

pub(super) async fn one(v: View, id: Path<String>) -> Response {
    show(&v, async { api::one(v.caller(), id).await.map(|Json(letter)| One { v: &v, letter }) }).await
}
