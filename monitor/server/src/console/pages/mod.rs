//! The pages. Each asks the API's handlers, and hands their answers to a template.

mod accounts;
mod alerts;
mod chart;
mod directory;
mod exceptions;
pub(super) mod forms;
mod letters;
mod login;
mod logs;
mod map;
mod mistakes;
mod nodes;
mod overview;
mod parked;
mod settings;
mod transfers;
mod verify;
mod view;

use askama::Template;
use axum::{
    Extension, Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware::from_fn,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use towpath_node::api::{Answer, Refusal};

use crate::Monitor;
use mistakes::RefusedField;
use view::View;

/// It is the one body that is read before its sender is known.
const LARGEST_LOGIN: usize = 32 << 10;

pub(super) fn routes() -> Router<Monitor> {
    Router::new()
        .route("/", get(overview::overview))
        .route(
            "/login",
            get(login::form)
                .post(login::log_in)
                .layer(DefaultBodyLimit::max(LARGEST_LOGIN)),
        )
        .route("/nodes", get(nodes::list))
        .route("/nodes/{node}", get(nodes::one))
        .route("/parked", get(parked::parked))
        .route("/verify", get(verify::verify))
        .route("/logs", get(logs::logs))
        .route("/transfers", get(transfers::search))
        .route("/transfers/{id}", get(transfers::one))
        .route("/letters", get(letters::search))
        .route("/letters/{id}", get(letters::one))
        .route("/exceptions", get(exceptions::list))
        .route("/totals", get(transfers::totals))
        .route("/alerts", get(alerts::list))
        .route("/alerts/{id}", get(alerts::one))
        .route("/pages", get(alerts::pages))
        .route("/catalogue", get(directory::catalogue))
        .route("/catalogue/{share}", get(directory::share))
        .route("/directory/requests", get(directory::requests))
        .route("/directory/members", get(directory::members))
        .route("/directory/rights", get(directory::rights))
        .route("/directory/routes", get(directory::routes))
        .route("/directory/audit", get(directory::audit))
        .route("/settings", get(settings::rules))
        .route("/settings/contacts", get(settings::contacts))
        .route("/settings/channels", get(settings::channels))
        .route("/settings/access", get(accounts::access))
        .fallback(async |v: View| {
            fail(
                &v,
                Refusal::new(StatusCode::NOT_FOUND, v.t("There is no such page.")),
            )
        })
        .layer(from_fn(mistakes::show_beside_fields))
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    v: &'a View,
    why: String,
    /// The page may work without its query.
    is_mistaken: bool,
}

/// Renders the page, or one that says why it cannot be made.
async fn show<T: Template>(v: &View, page: impl Future<Output = Answer<T>>) -> Response {
    match page.await {
        Ok(page) => render(StatusCode::OK, &page),
        Err(refusal) => fail(v, refusal),
    }
}

fn fail(v: &View, Refusal { status, why, field }: Refusal) -> Response {
    // The parser of queries says in English which field it could not read.
    let unread = why
        .strip_prefix("Failed to deserialize query string: ")
        .and_then(|rest| rest.split(':').next());
    let why = unread
        .map(|field| v.n("“{n}” in it is not understood.", field))
        .unwrap_or_else(|| v.cause(&why));
    let refused = field.map(|field| {
        Extension(RefusedField {
            field,
            why: why.clone(),
        })
    });
    (
        refused,
        render(
            status,
            &Failure {
                v,
                why,
                is_mistaken: status == StatusCode::BAD_REQUEST,
            },
        ),
    )
        .into_response()
}

fn render(status: StatusCode, page: &impl Template) -> Response {
    page.render()
        .map(|html| (status, Html(html)))
        .map_err(Refusal::from)
        .into_response()
}
