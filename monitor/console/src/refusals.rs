//! Translates the API's error responses into the caller's language.

use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use towpath_http::api::ApiError;

use crate::access;
use crate::services::SharedServices;

/// Middleware that rewrites the body of a refusal. Only a cause that has a code can be translated,
/// and any other stays as it is.
pub(crate) async fn translate(
    State(services): State<SharedServices>,
    request: Request,
    next: Next,
) -> Response {
    let locale = access::locale(&services, request.headers());
    let mut response = next.run(request).await;
    let Some(refusal) = response.extensions_mut().remove::<ApiError>() else {
        return response;
    };
    let translated = ApiError {
        cause: locale.cause(&refusal.cause).into(),
        ..refusal
    };
    *response.body_mut() = translated.into_response().into_body();
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}
