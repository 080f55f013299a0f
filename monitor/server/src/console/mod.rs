//! The console. A page shows what the JSON API gives, and each of its buttons calls that API.

mod access;
mod api;
mod download;
mod filters;
mod metrics;
mod pages;
mod refusals;
mod request;
mod setting_fields;

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{from_fn_with_state, map_response},
    response::Response,
    routing::get,
};

use crate::Monitor;
use request::MAX_BODY_BYTES;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, media type and text.
const ASSETS: [(&str, &str, &str); 9] = [
    (
        "/assets/console.css",
        "text/css; charset=utf-8",
        include_str!("../../assets/console.css"),
    ),
    (
        "/assets/console.js",
        SCRIPT,
        include_str!("../../assets/console.js"),
    ),
    (
        "/assets/fields.js",
        SCRIPT,
        include_str!("../../assets/fields.js"),
    ),
    (
        "/assets/filters.js",
        SCRIPT,
        include_str!("../../assets/filters.js"),
    ),
    (
        "/assets/forms.js",
        SCRIPT,
        include_str!("../../assets/forms.js"),
    ),
    (
        "/assets/live.js",
        SCRIPT,
        include_str!("../../assets/live.js"),
    ),
    (
        "/assets/page.js",
        SCRIPT,
        include_str!("../../assets/page.js"),
    ),
    (
        "/assets/tables.js",
        SCRIPT,
        include_str!("../../assets/tables.js"),
    ),
    (
        "/assets/icon.svg",
        "image/svg+xml",
        include_str!("../../assets/icon.svg"),
    ),
];

pub(crate) fn routes(monitor: &Monitor) -> Router {
    let routes = pages::routes()
        .merge(api::routes().layer(from_fn_with_state(monitor.clone(), refusals::translate)))
        .route("/healthz", get(healthz))
        .route("/metrics", get(metrics::metrics));
    let routes = ASSETS
        .into_iter()
        .fold(routes, |routes, (path, kind, text)| {
            routes.route(
                path,
                get(async move || ([(header::CONTENT_TYPE, kind)], text)),
            )
        });
    routes
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(add_security_headers))
        .with_state(monitor.clone())
}

/// Even if some text were to slip into a page as markup, it could run no script.
async fn add_security_headers(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn healthz(State(monitor): State<Monitor>) -> (StatusCode, &'static str) {
    match (
        monitor.is_alive().await,
        monitor.node.post.bus().status().problem,
    ) {
        (false, _) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "alerts are not being judged\n",
        ),
        (_, Some(_)) => (StatusCode::SERVICE_UNAVAILABLE, "no broker\n"),
        _ => (StatusCode::OK, "ok\n"),
    }
}
