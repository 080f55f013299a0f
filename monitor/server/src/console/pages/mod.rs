//! The pages. Each asks the API's handlers, and hands their answers to a template.

mod accounts;
mod alerts;
mod chart;
mod context;
mod directory;
mod exceptions;
mod filter_errors;
mod flow_map;
pub(super) mod forms;
mod letters;
mod login;
mod logs;
mod nodes;
mod overview;
mod parked;
mod settings;
mod transfers;
mod verify;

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
use context::PageContext;
use filter_errors::RefusedField;

/// It is the one body that is read before its sender is known.
const MAX_LOGIN_BODY_BYTES: usize = 32 << 10;

pub(super) fn routes() -> Router<Monitor> {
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
        .fallback(async |ctx: PageContext| {
            error_page(
                &ctx,
                Refusal::new(StatusCode::NOT_FOUND, ctx.t("There is no such page.")),
            )
        })
        .layer(from_fn(filter_errors::show_beside_fields))
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    ctx: &'a PageContext,
    why: String,
    /// The page may work without its query.
    is_mistaken: bool,
}

/// Renders the page, or one that says why it cannot be made.
async fn render_or_error<T: Template>(
    ctx: &PageContext,
    page: impl Future<Output = Answer<T>>,
) -> Response {
    match page.await {
        Ok(page) => render(StatusCode::OK, &page),
        Err(refusal) => error_page(ctx, refusal),
    }
}

fn error_page(ctx: &PageContext, Refusal { status, why, field }: Refusal) -> Response {
    // The parser of queries says in English which field it could not read.
    let unread = why
        .strip_prefix("Failed to deserialize query string: ")
        .and_then(|rest| rest.split(':').next());
    let why = unread
        .map(|field| ctx.n("“{n}” in it is not understood.", field))
        .unwrap_or_else(|| ctx.cause(&why));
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
            &ErrorPage {
                ctx,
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
