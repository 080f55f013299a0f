//! The JSON API. Each handler's comment is its text in the OpenAPI document.

pub(super) mod accounts;
pub(super) mod alerts;
pub(super) mod exports;
pub(super) mod nodes;
pub(super) mod overview;
pub(super) mod settings;
pub(super) mod transfers;

use axum::{Json, Router, routing::get};
use utoipa::openapi::{
    Info, OpenApi, Paths,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::access::Viewer;
use crate::{
    Monitor,
    refusal::{Answer, Refusal},
};

type Reply<T> = Answer<Json<T>>;

pub(super) fn routes() -> Router<Monitor> {
    let handlers = OpenApiRouter::new()
        .routes(routes!(overview::overview))
        .routes(routes!(nodes::list))
        .routes(routes!(nodes::one, nodes::forget))
        .routes(routes!(nodes::history))
        .routes(routes!(nodes::parked))
        .routes(routes!(nodes::retry))
        .routes(routes!(nodes::verify))
        .routes(routes!(nodes::verifications))
        .routes(routes!(nodes::logs))
        .routes(routes!(transfers::search))
        .routes(routes!(transfers::one))
        .routes(routes!(transfers::exceptions))
        .routes(routes!(transfers::totals))
        .routes(routes!(alerts::list))
        .routes(routes!(alerts::one))
        .routes(routes!(alerts::acknowledge))
        .routes(routes!(alerts::silences, alerts::silence))
        .routes(routes!(alerts::unsilence))
        .routes(routes!(alerts::pages))
        .routes(routes!(alerts::news))
        .routes(routes!(settings::list))
        .routes(routes!(settings::set))
        .routes(routes!(settings::unset))
        .routes(routes!(settings::test_channel))
        .routes(routes!(settings::test_contact))
        .routes(routes!(exports::alerts))
        .routes(routes!(exports::transfers))
        .routes(routes!(exports::totals))
        .routes(routes!(exports::logs))
        .routes(routes!(accounts::users, accounts::add_user))
        .routes(routes!(accounts::set_role, accounts::remove_user))
        .routes(routes!(accounts::tokens, accounts::add_token))
        .routes(routes!(accounts::remove_token))
        .routes(routes!(accounts::change_password))
        .routes(routes!(accounts::log_out));
    let document = OpenApi::new(Info::new("Towpath", env!("CARGO_PKG_VERSION")), Paths::new());
    let (routes, mut document) =
        OpenApiRouter::with_openapi(document).nest("/api/v1", handlers).split_for_parts();
    document.info.description =
        Some("A request that fails is answered with 4xx or 5xx and {\"error\": \"why\"}.".into());
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    routes.route("/api/v1/openapi.json", get(async move |_: Viewer| Json(document))).route(
        "/api/{*rest}",
        axum::routing::any(async |_: Viewer| Refusal::unknown("such route; see /api/v1/openapi.json")),
    )
}
