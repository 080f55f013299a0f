//! The console's web pages. Each handler calls the API's handlers, and gives their answers to a
//! template in `templates/`.
//!
//! Most files are one page or a group of pages. Of the others, `context` is what every template can
//! use, `render` makes the response, `filter_errors` shows mistakes beside their fields, and
//! `chart` and `flow_map` compute drawings.

mod accounts;
mod alerts;
mod chart;
mod context;
mod directory;
mod exceptions;
mod filter_errors;
mod flow_map;
mod letters;
mod login;
mod logs;
mod nodes;
mod overview;
mod parked;
mod render;
mod settings;
mod totals;
mod transfers;
mod verify;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::response::Response;
use axum::routing::get;
use context::PageContext;
use render::error_page;
use towpath_http::api::ApiError;

use crate::services::SharedServices;

/// The login form has a small limit, because it is the only body that is read before its sender is
/// known.
const MAX_LOGIN_BODY_BYTES: usize = 32 << 10;

/// Returns the routes of all pages. A test of access finds the pages by reading their paths from
/// this file.
pub(super) fn routes() -> Router<SharedServices> {
    Router::new()
        .route("/", get(overview::overview))
        .route(
            "/login",
            get(login::form)
                .post(login::log_in)
                .layer(DefaultBodyLimit::max(MAX_LOGIN_BODY_BYTES)),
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
        .route("/totals", get(totals::totals))
        .route("/alerts", get(alerts::list))
        .route("/alerts/{id}", get(alerts::one))
        .route("/pages", get(alerts::pages))
        .route("/catalogue", get(directory::catalogue::catalogue))
        .route("/catalogue/{share}", get(directory::catalogue::share))
        .route("/directory/requests", get(directory::requests::requests))
        .route("/directory/members", get(directory::members::members))
        .route("/directory/rights", get(directory::rights::rights))
        .route("/directory/routes", get(directory::routes::routes))
        .route("/directory/audit", get(directory::audit::audit))
        .route("/settings", get(settings::rules))
        .route("/settings/contacts", get(settings::contacts))
        .route("/settings/channels", get(settings::channels))
        .route("/settings/access", get(accounts::access))
        .fallback(no_such_page)
        .layer(from_fn(filter_errors::show_beside_fields))
}

async fn no_such_page(ctx: PageContext) -> Response {
    let why = ctx.t("There is no such page.");
    error_page(&ctx, ApiError::new(StatusCode::NOT_FOUND, why))
}
