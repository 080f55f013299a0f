//! The console: the monitor's web pages, its JSON API, `/metrics` and `/healthz`.
//!
//! # Invariants
//!
//! - A handler reads and changes nothing without the caller's scope. It takes a `ConsoleCaller` of
//!   the least role that it needs, and reaches the ledger, the alerts and the settings through that
//!   caller's views.
//! - A page shows what the JSON API returns, and each of its buttons calls that API.
//!
//! # Where to start
//!
//! - [`serve`] starts the console with the [`ConsoleServices`] that the monitor gives it.
//! - `api` and `pages` each begin with their list of routes. The pages' HTML is in `templates/`,
//!   and their scripts are in `assets/`.
//! - `access` finds out who is calling.
//! - `request` and `filters` read bodies and queries, and `refusals` translates errors.
//! - `export` writes tables as files, and `download` streams them.
//! - `orders` sends commands to other nodes.
//! - `metrics` serves Prometheus, and `setting_fields` lists the fields of each kind of setting.

mod access;
mod api;
mod download;
mod export;
mod filters;
mod metrics;
mod orders;
mod pages;
mod refusals;
mod request;
mod services;
mod setting_fields;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
pub use export::{ExportFormat, LogExport};
pub use orders::OrderService;
use request::MAX_BODY_BYTES;
pub use services::ConsoleServices;
use towpath_http::HttpListener;
use towpath_wire::cause;

use crate::services::SharedServices;

/// A file that is compiled into the program, and served as it is.
struct StaticAsset {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

/// Includes the file with this name from the folder `assets`.
macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        StaticAsset {
            path: concat!("/assets/", $name),
            media_type: $media_type,
            text: include_str!(concat!("../assets/", $name)),
        }
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";

const ASSETS: [StaticAsset; 9] = [
    asset!("console.css", "text/css; charset=utf-8"),
    asset!("console.js", SCRIPT),
    asset!("fields.js", SCRIPT),
    asset!("filters.js", SCRIPT),
    asset!("forms.js", SCRIPT),
    asset!("live.js", SCRIPT),
    asset!("page.js", SCRIPT),
    asset!("tables.js", SCRIPT),
    asset!("icon.svg", "image/svg+xml"),
];

/// Serves the console on the monitor's listener, and returns its address.
pub async fn serve(services: ConsoleServices, listener: &HttpListener) -> Result<String> {
    let services = Arc::new(services);
    listener.mount(routes(&services));
    let endpoint = listener
        .serve(cause!("served-console", "the console"))
        .await?;
    Ok(services.url.get_or_init(|| endpoint.url.clone()).clone())
}

fn routes(services: &SharedServices) -> Router {
    let api = api::routes().layer(from_fn_with_state(services.clone(), refusals::translate));
    let mut routes = pages::routes()
        .merge(api)
        .route("/healthz", get(healthz))
        .route("/metrics", get(metrics::metrics));
    for asset in ASSETS {
        let response = ([(header::CONTENT_TYPE, asset.media_type)], asset.text);
        routes = routes.route(asset.path, get(response));
    }
    routes
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(add_security_headers))
        .with_state(services.clone())
}

/// Adds the headers that every response has. With them, text that slipped into a page as markup
/// could still run no script.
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

/// Tells a load balancer or a watchdog whether the monitor can do its work. It needs no login.
async fn healthz(State(services): State<SharedServices>) -> (StatusCode, &'static str) {
    if !services.alerts.is_alive().await {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "alerts are not being judged\n",
        )
    } else if services.node.messenger.bus().status().problem.is_some() {
        (StatusCode::SERVICE_UNAVAILABLE, "no broker\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
