//! The JSON API under `/api/v1`, with one file for each subject.
//!
//! The comments on handlers, queries and bodies are published in the OpenAPI document, so they are
//! written for its users. A handler's name is its `operationId`, unless the handler gives one.

pub(super) mod accounts;
pub(super) mod alerts;
pub(super) mod directory;
pub(super) mod exceptions;
pub(super) mod exports;
pub(super) mod letters;
pub(super) mod logs;
mod missing_receipts;
pub(super) mod nodes;
pub(super) mod overview;
pub(super) mod parked;
mod route_tables;
pub(super) mod settings;
pub(super) mod silences;
pub(super) mod test_pages;
pub(super) mod transfers;
pub(super) mod verify;

use axum::Router;
use towpath_http::api::with_openapi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::ViewerCaller;
use crate::services::SharedServices;

/// Returns the API's routes, and the route of its OpenAPI document.
pub(super) fn routes() -> Router<SharedServices> {
    let handlers = OpenApiRouter::new()
        .routes(routes!(overview::overview))
        .routes(routes!(nodes::list))
        .routes(routes!(nodes::one, nodes::forget))
        .routes(routes!(nodes::history))
        .routes(routes!(parked::parked))
        .routes(routes!(parked::retry))
        .routes(routes!(verify::verify))
        .routes(routes!(verify::verifications))
        .routes(routes!(logs::logs))
        .routes(routes!(transfers::search))
        .routes(routes!(transfers::one))
        .routes(routes!(exceptions::list))
        .routes(routes!(exceptions::gaps))
        .routes(routes!(transfers::totals))
        .routes(routes!(letters::search))
        .routes(routes!(letters::one))
        .routes(routes!(directory::catalogue))
        .routes(routes!(directory::share))
        .routes(routes!(directory::categories))
        .routes(routes!(directory::members))
        .routes(routes!(directory::requests))
        .routes(routes!(directory::rights))
        .routes(routes!(directory::audit))
        .routes(routes!(directory::change))
        .routes(routes!(route_tables::routes))
        .routes(routes!(route_tables::earlier_routes))
        .routes(routes!(route_tables::earlier_csv))
        .routes(routes!(route_tables::try_routes))
        .routes(routes!(alerts::list))
        .routes(routes!(alerts::one))
        .routes(routes!(alerts::acknowledge))
        .routes(routes!(silences::list, silences::add))
        .routes(routes!(silences::end))
        .routes(routes!(alerts::pages))
        .routes(routes!(alerts::news))
        .routes(routes!(settings::list))
        .routes(routes!(settings::set))
        .routes(routes!(settings::unset))
        .routes(routes!(test_pages::test_channel))
        .routes(routes!(test_pages::test_contact))
        .routes(routes!(exports::alerts::export))
        .routes(routes!(exports::transfers::export))
        .routes(routes!(exports::totals::export))
        .routes(routes!(exports::logs::export))
        .routes(routes!(exports::letters::export))
        .routes(routes!(exports::exceptions::export))
        .routes(routes!(accounts::users, accounts::add_user))
        .routes(routes!(accounts::set_role, accounts::remove_user))
        .routes(routes!(accounts::reset_password))
        .routes(routes!(accounts::tokens, accounts::add_token))
        .routes(routes!(accounts::remove_token))
        .routes(routes!(accounts::change_password))
        .routes(routes!(accounts::log_out));
    with_openapi::<_, ViewerCaller>("Towpath", handlers)
}
