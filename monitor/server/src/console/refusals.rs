//! Says the API's refusals in the caller's language, where they are causes with a code.

use axum::{
    extract::{Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use towpath_node::api::Refusal;

use super::access;
use crate::Monitor;

pub(super) async fn translate(
    State(monitor): State<Monitor>,
    request: Request,
    next: Next,
) -> Response {
    let voice = access::voice(&monitor, request.headers());
    let mut response = next.run(request).await;
    let Some(refusal) = response.extensions_mut().remove::<Refusal>() else {
        return response;
    };
    let translated = Refusal {
        why: voice.cause(&refusal.why).into(),
        ..refusal
    };
    *response.body_mut() = translated.into_response().into_body();
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}
