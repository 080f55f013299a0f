//! Shows a mistake in a page's filters beside its field, on the page itself.
//!
//! A page that is refused for one field of its query is made again without that field.
//! `assets/filters.js` then puts what was typed back into the form, with the mistake beside it, and
//! hides the results.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::Response;

/// An extension on the response of a page that was refused because of one field.
#[derive(Clone)]
pub(super) struct RefusedField {
    pub(super) field: String,
    pub(super) why: String,
}

/// A field that was taken out of the query, with what was typed and what is wrong with it.
#[derive(Clone)]
pub(super) struct FilterError {
    pub(super) field: String,
    pub(super) typed: String,
    pub(super) why: String,
}

/// Middleware that repeats a GET request without each field that is refused. The page then has the
/// errors in its context, and the status 400.
pub(super) async fn show_beside_fields(request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return next.run(request).await;
    }
    let (mut parts, _) = request.into_parts();
    let mut filter_errors = Vec::new();
    // Each round takes one field out of the query, so the loop ends.
    loop {
        parts.extensions.insert(filter_errors.clone());
        let mut response = next
            .clone()
            .run(Request::from_parts(parts.clone(), Body::empty()))
            .await;
        let refused = response.extensions_mut().remove::<RefusedField>();
        if let Some(RefusedField { field, why }) = refused
            && let Some((rest, typed)) = take_field(&parts.uri, &field)
        {
            parts.uri = rest;
            filter_errors.push(FilterError { field, typed, why });
            continue;
        }
        if !filter_errors.is_empty() && response.status().is_success() {
            *response.status_mut() = StatusCode::BAD_REQUEST;
        }
        return response;
    }
}

/// Returns the address without the field, and the field's value.
fn take_field(uri: &Uri, field: &str) -> Option<(Uri, String)> {
    let mut pairs: Vec<(String, String)> = serde_urlencoded::from_str(uri.query()?).ok()?;
    let (_, value) = pairs.remove(pairs.iter().position(|(name, _)| name == field)?);
    let rest = format!(
        "{}?{}",
        uri.path(),
        serde_urlencoded::to_string(pairs).ok()?
    );
    Some((rest.parse().ok()?, value))
}
