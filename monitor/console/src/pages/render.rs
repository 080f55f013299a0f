//! Turns a page's template, or the refusal that kept it from being made, into a response.

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use towpath_http::api::{ApiError, ApiResult};

use super::context::PageContext;
use super::filter_errors::RefusedField;

/// Awaits a page and renders it, or renders an error page that says why it cannot be made.
pub(super) async fn render_or_error<T: Template>(
    ctx: &PageContext,
    page: impl Future<Output = ApiResult<T>>,
) -> Response {
    match page.await {
        Ok(page) => render(StatusCode::OK, &page),
        Err(refusal) => error_page(ctx, refusal),
    }
}

/// Renders the page for a refusal. If one field was at fault, the response names it for
/// `filter_errors`, which then makes the page again without that field.
pub(super) fn error_page(ctx: &PageContext, refusal: ApiError) -> Response {
    let ApiError {
        status,
        cause: why,
        field,
    } = refusal;
    // The parser of queries says only in English which field it could not read.
    let unreadable_field = why
        .strip_prefix("Failed to deserialize query string: ")
        .and_then(|rest| rest.split(':').next());
    let why = match unreadable_field {
        Some(field) => ctx.n("“{n}” in it is not understood.", field),
        None => ctx.cause(&why),
    };
    let refused_field = field.map(|field| {
        Extension(RefusedField {
            field,
            why: why.clone(),
        })
    });
    let page = ErrorPage {
        ctx,
        why,
        is_mistaken: status == StatusCode::BAD_REQUEST,
    };
    (refused_field, render(status, &page)).into_response()
}

/// Renders a template with this status.
pub(super) fn render(status: StatusCode, page: &impl Template) -> Response {
    page.render()
        .map(|html| (status, Html(html)))
        .map_err(ApiError::from)
        .into_response()
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    ctx: &'a PageContext,
    why: String,
    /// Whether the query was at fault, so that the page may work without it.
    is_mistaken: bool,
}
