//! The pages. Each asks the API's handlers, and hands their answers to a template.

mod alerts;
mod chart;
mod directory;
mod exceptions;
mod forms;
mod letters;
mod login;
mod logs;
mod map;
mod nodes;
mod overview;
mod parked;
mod settings;
mod transfers;
mod verify;
mod view;

use askama::Template;
use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use towpath_node::api::{Answer, Refusal};

use crate::Monitor;
use view::View;

/// It is the one body that is read before its sender is known.
const LARGEST_LOGIN: usize = 32 << 10;

pub(super) fn routes() -> Router<Monitor> {
    Router::new()
        .route("/", get(overview::overview))
        .route("/login", get(login::form).post(login::log_in).layer(DefaultBodyLimit::max(LARGEST_LOGIN)))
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
        .route("/settings/access", get(settings::access))
        .fallback(async |v: View| show(&v, async { Err::<Failure, _>(Refusal::unknown("such page")) }).await)
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    v: &'a View,
    why: String,
}

/// Renders the page, or one that says why it cannot be made.
async fn show<T: Template>(v: &View, page: impl Future<Output = Answer<T>>) -> Response {
    match page.await {
        Ok(page) => render(StatusCode::OK, &page),
        Err(Refusal { status, why, .. }) => render(status, &Failure { v, why }),
    }
}

fn render(status: StatusCode, page: &impl Template) -> Response {
    page.render().map(|html| (status, Html(html))).map_err(Refusal::from).into_response()
}
