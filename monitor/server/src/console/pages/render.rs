//! x

use askama::Template;
use axum::{
    Extension,
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use towpath_node::api::{Answer, Refusal};

use super::{context::PageContext, filter_errors::RefusedField};

/// Renders the page, or one that says why it cannot be made.
pub(super) async fn render_or_error<T: Template>(
    ctx: &PageContext,
    page: impl Future<Output = Answer<T>>,
) -> Response {
    match page.await {
        Ok(page) => render(StatusCode::OK, &page),
        Err(refusal) => error_page(ctx, refusal),
    }
}

pub(super) fn error_page(ctx: &PageContext, Refusal { status, why, field }: Refusal) -> Response {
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

pub(super) fn render(status: StatusCode, page: &impl Template) -> Response {
    page.render()
        .map(|html| (status, Html(html)))
        .map_err(Refusal::from)
        .into_response()
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    ctx: &'a PageContext,
    why: String,
    /// The page may work without its query.
    is_mistaken: bool,
}
